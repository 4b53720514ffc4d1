// Inlayctl simulates and benchmarks GPU clusters, and makes plugins. Only compiling a plugin needs another program.
package main

import (
	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench"
	"github.com/inlay-scheduler/inlay/internal/author"
	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/dashboard"
	"github.com/inlay-scheduler/inlay/internal/doctor"
	"github.com/inlay-scheduler/inlay/internal/explanation"
	"github.com/inlay-scheduler/inlay/internal/quotatree"
	"github.com/inlay-scheduler/inlay/internal/usagerecord"
)

func main() {
	root := &cobra.Command{Use: "inlayctl", Short: "Simulate and benchmark shared GPU clusters"}
	root.AddCommand(bench.Commands()...)
	root.AddCommand(author.Command())
	root.AddCommand(quotatree.NewCommand(), explanation.NewCommand(), dashboard.NewCommand(), doctor.NewCommand())
	root.AddCommand(explanation.NewQueueCommand(), usagerecord.NewCommand())
	cli.Main(root)
}
