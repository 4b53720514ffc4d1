// Package cli is what the two binaries' commands share.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// Main runs a command until it is done or interrupted, and exits with one message if it fails.
func Main(root *cobra.Command) {
	if err := execute(root); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
		os.Exit(1)
	}
}

func execute(root *cobra.Command) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	addVersion(root)
	root.SilenceErrors, root.SilenceUsage = true, true
	return root.ExecuteContext(ctx)
}
