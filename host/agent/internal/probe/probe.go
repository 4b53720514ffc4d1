// Package probe measures a real node: from /proc, from control groups of either version and either driver, from
// eBPF, and from the cards.
package probe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/agent/internal/runq"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// Config says where the node is to be found.
type Config struct {
	// ProcDir is the /proc of the host's PID namespace, and CgroupDir the host's /sys/fs/cgroup.
	ProcDir, CgroupDir, KubeletDir string
	// NoBPF takes run-queue latency from the scheduler's statistics.
	NoBPF bool
	// Cards returns the cards, without their Owner. With an error, some may be missing.
	Cards func(ctx context.Context, sample *qos.Sample) ([]qos.Card, error)
}

// A Probe is the measuring half of a qos.Machine.
type Probe struct {
	Config
	Latencies

	attach func() (*runq.Tracer, error)
	proc   procfs.FS
	groups *groups
	pods   map[types.UID]*podGroup
	rates  rates
}

// New reads nothing yet.
func New(config Config) *Probe { return &Probe{Config: config, attach: runq.Attach} }

// Rest forgets the last sample, and detaches the eBPF program.
func (p *Probe) Rest() {
	p.Latencies.stop()
	p.groups, p.pods, p.rates = nil, nil, rates{}
}

// Measure implements qos.Machine.
func (p *Probe) Measure(ctx context.Context, s *qos.Sample) (err error) {
	s.First = p.rates.begin(s.Time)
	if p.proc, err = procfs.NewFS(p.ProcDir); err != nil {
		return err
	}
	var failures []error
	for _, collector := range []struct {
		name    string
		collect func(*qos.Sample) error
	}{
		{"CPU", p.addCPU}, {"memory", p.addMemory}, {"load", p.addLoad}, {"pressure", p.addPressure}, {"disks", p.addDisks}, {"network", p.addNetwork},
		{"pods", p.addPods},
		{"run queues", func(s *qos.Sample) error { return p.addWaits(ctx, s) }},
		{"cards", func(s *qos.Sample) error { return p.addCards(ctx, s) }},
	} {
		if err := collector.collect(s); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", collector.name, err))
		}
	}
	return errors.Join(failures...)
}

// A counter names something that only grows.
type counter struct{ of, what string }

// rates compares counters with those of the last sample only, so that a gap in them is never bridged.
type rates struct {
	at          time.Time
	seconds     float64
	before, now map[counter]float64
}

// begin starts a sample, and reports whether it is the first.
func (r *rates) begin(at time.Time) bool {
	first := r.now == nil
	*r = rates{at: at, seconds: at.Sub(r.at).Seconds(), before: r.now, now: make(map[counter]float64, len(r.now))}
	return first
}

// growth records a counter. What it has gained is unknown if it is new or was reset.
func (r *rates) growth(of, what string, value float64) (float64, bool) {
	key := counter{of, what}
	r.now[key] = value
	if before, seen := r.before[key]; seen && value >= before && r.seconds > 0 {
		return value - before, true
	}
	return 0, false
}

// perSecond is growth as a rate.
func (r *rates) perSecond(of, what string, value float64) (float64, bool) {
	if gained, known := r.growth(of, what, value); known {
		return gained / r.seconds, true
	}
	return 0, false
}
