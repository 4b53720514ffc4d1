package bench

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/inlay-scheduler/inlay/bench/internal/compare"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// trialFlags say how long a benchmark's backlog or chaos lasts, and where the scheduler's profiles go.
type trialFlags struct {
	duration                time.Duration
	cpuProfile, heapProfile string
}

func (t *trialFlags) add(flags *pflag.FlagSet) {
	flags.DurationVar(&t.duration, "duration", 0, "how long chaos lasts, or a backlog is left alone, in place of the profile's time")
	flags.StringVar(&t.cpuProfile, "cpu-profile", "", "write the CPU profile of Inlay's first round to a file")
	flags.StringVar(&t.heapProfile, "heap-profile", "", "write the heap profile at the end of Inlay's first round to a file")
}

func (t *trialFlags) apply(c *compare.Contest) error {
	switch w := c.Workload; {
	case w.Chaos != nil && (c.Engine != compare.KWOK || len(c.Rivals) > 0 || c.Rounds > 1):
		return fmt.Errorf("%s has chaos, which is one round of Inlay alone on an API server of its own; leave out --engine, --against and --rounds", w.Name)
	case t.duration < 0:
		return fmt.Errorf("--duration is %v, but may not be negative", t.duration)
	case t.duration == 0:
	case w.Chaos != nil:
		w.Chaos.Duration = t.duration
	case w.Backlog != nil:
		w.Backlog.Duration = t.duration
	default:
		return fmt.Errorf("--duration is for a profile with chaos or backlog, and %s has neither", w.Name)
	}
	c.Profile = t.cpuProfile != "" || t.heapProfile != ""
	return nil
}

// refuseTrials is for a cluster that is not the profile's own, in which a flag has asked to run.
func refuseTrials(w *workload.Workload, flag string) error {
	trial := "chaos"
	if w.Backlog != nil {
		trial = "a backlog"
	} else if w.Chaos == nil {
		return nil
	}
	return fmt.Errorf("profile %s asks for %s, which needs a cluster of its own; leave out %s, or take another profile", w.Name, trial, flag)
}

// run holds a contest. The profiles' files are opened first, so that a wrong path costs no run.
func (t *trialFlags) run(ctx context.Context, c *compare.Contest) (runs []compare.Run, err error) {
	saving := func(path string, run func() error, profile func() []byte) error {
		if path == "" {
			return run()
		}
		return writeWhole(path, 0o644, func(file io.Writer) (err error) {
			if err = run(); err == nil {
				_, err = file.Write(profile())
			}
			return err
		})
	}
	err = saving(t.cpuProfile, func() error {
		return saving(t.heapProfile, func() (err error) {
			runs, err = c.Run(ctx)
			return err
		}, func() []byte { return runs[0].Profiles.Heap })
	}, func() []byte { return runs[0].Profiles.CPU })
	return runs, err
}
