// Package command lists the commands of inlayctl, for the program and for its reference page.
package command

import (
	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/bench"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
	"github.com/inlay-scheduler/inlay/internal/cli/dashboard"
	"github.com/inlay-scheduler/inlay/internal/cli/doctor"
	"github.com/inlay-scheduler/inlay/internal/cli/plugincmd"
	"github.com/inlay-scheduler/inlay/internal/cli/quotatree"
)

// New returns the root command.
func New() *cobra.Command {
	root := &cobra.Command{Use: "inlayctl", Short: "Simulate and benchmark shared GPU clusters"}
	root.AddCommand(bench.Commands()...)
	root.AddCommand(plugincmd.Command())
	root.AddCommand(quotatree.NewCommand(), explanation.NewCommand(), dashboard.NewCommand(), doctor.NewCommand())
	root.AddCommand(explanation.NewQueueCommand(), usagerecord.NewCommand())
	return root
}
