// Inlayctl simulates and benchmarks GPU clusters, and makes plugins. Only compiling a plugin needs another program.
package main

import (
	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/cli/dashboard"
	"github.com/inlay-scheduler/inlay/internal/cli/doctor"
	"github.com/inlay-scheduler/inlay/internal/cli/plugincmd"
	"github.com/inlay-scheduler/inlay/internal/cli/quotatree"
)

func main() {
	root := &cobra.Command{Use: "inlayctl", Short: "Simulate and benchmark shared GPU clusters"}
	root.AddCommand(bench.Commands()...)
	root.AddCommand(plugincmd.Command())
	root.AddCommand(quotatree.NewCommand(), explanation.NewCommand(), dashboard.NewCommand(), doctor.NewCommand())
	root.AddCommand(explanation.NewQueueCommand(), usagerecord.NewCommand())
	cli.Main(root)
}
