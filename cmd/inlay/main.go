// Inlay is what runs in a cluster.
package main

import (
	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/host/agent"
	"github.com/inlay-scheduler/inlay/host/manager"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/cli/devices"
)

func main() {
	root := &cobra.Command{Use: "inlay", Short: "A scheduler for shared GPU clusters"}
	root.AddCommand(scheduler.NewCommand(), manager.NewCommand(), agent.NewCommand(), devices.NewCommand())
	cli.Main(root)
}
