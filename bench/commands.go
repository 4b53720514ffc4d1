// Package bench holds inlayctl's commands for simulating and measuring: sim, bench, pack, replay and snapshot. They drive
// the real scheduler through a client.
package bench

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime/pprof"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/bench/internal/compare"
	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

// Commands returns the commands. They must be added to the program's root command, because some run the program
// again with one of the hidden ones.
func Commands() []*cobra.Command {
	return append(compare.Commands(), controlplane.Command(), simCommand(), benchCommand(), withProfile(packCommand()),
		withProfile(replayCommand()), snapshotCommand())
}

const policyNames = "pack, fgd, bestfit, binpack, spread or random"

const queuePolicyUsage = "who runs next: fair (the default), fifo or greedy"

func addPluginFlag(flags *pflag.FlagSet, options *scheduler.Options) {
	flags.StringArrayVar(&options.Plugins, "plugin", nil, "a Wasm module for Inlay to load, as "+pluginfile.Syntax+"; repeatable")
}

// withScratch runs a command with a folder for compiled modules: the user's cache, or else one that is removed
// afterwards. Schedulers in this process log nothing: what goes wrong reaches the user as the command's error.
func withScratch(ctx context.Context, options *scheduler.Options, run func() error) (err error) {
	klog.SetLogger(logr.Discard())
	if options.CacheDir = sandbox.UserCacheDir(ctx); options.CacheDir == "" {
		if options.CacheDir, err = os.MkdirTemp("", "inlay-modules-"); err != nil {
			return err
		}
		defer os.RemoveAll(options.CacheDir)
	}
	err = run()
	if err != nil && ctx.Err() != nil {
		err = errInterrupted
	}
	return err
}

// showMisfits tells the user of pods that fit no node, before a run counts them as waiting.
func showMisfits(ctx context.Context, display *progress.Display, w *workload.Workload, others ...*corev1.Node) error {
	notes, err := w.Misfits(ctx, others...)
	for _, note := range notes {
		display.Printf("%s", note)
	}
	return err
}

// withProfile adds --cpu-profile to a command.
func withProfile(command *cobra.Command) *cobra.Command {
	path := command.Flags().String("cpu-profile", "", "write this process's CPU profile, which includes the schedulers, to a file")
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if *path == "" {
			return run(command, args)
		}
		return writeWhole(*path, 0o644, func(file io.Writer) error {
			if err := pprof.StartCPUProfile(file); err != nil {
				return err
			}
			defer pprof.StopCPUProfile()
			return run(command, args)
		})
	}
	return command
}

var errInterrupted = errors.New("interrupted")
