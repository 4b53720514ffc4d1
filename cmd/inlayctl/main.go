// Inlayctl simulates and benchmarks GPU clusters. It needs no other program.
package main

import (
	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench"
	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/quotatree"
)

func main() {
	root := &cobra.Command{Use: "inlayctl", Short: "Simulate and benchmark shared GPU clusters"}
	root.AddCommand(bench.Commands()...)
	root.AddCommand(quotatree.NewCommand())
	cli.Main(root)
}
