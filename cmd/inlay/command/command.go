// Package command lists the commands of inlay, for the program and for its reference page.
package command

import (
	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/host/agent"
	"github.com/inlay-scheduler/inlay/host/manager"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/cli/devices"
)

// New returns the root command.
func New() *cobra.Command {
	root := &cobra.Command{Use: "inlay", Short: "A scheduler for shared GPU clusters"}
	root.AddCommand(scheduler.NewCommand(), manager.NewCommand(), agent.NewCommand(), devices.NewCommand())
	return root
}
