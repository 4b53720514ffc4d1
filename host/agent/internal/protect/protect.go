// Package protect runs node QoS on a real node: it gives the loop of package qos a probe, a container runtime, a
// file for its state and metrics.
package protect

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/agent/internal/probe"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// Config is what the rest of the agent provides.
type Config struct {
	Options
	Client kubernetes.Interface
	// Custom reads Crane's objects. Without it QoS is off.
	Custom   dynamic.Interface
	Events   events.EventRecorder
	Registry prometheus.Registerer

	NodeName, ProcDir, KubeletDir, StateDir string
	Cards                                   func(context.Context, *qos.Sample) ([]qos.Card, error)
}

type machine struct {
	*probe.Probe
	*runtime
}

// A Protector must be closed.
type Protector struct {
	config  Config
	machine machine
	loop    *qos.Loop
	metrics *metrics
}

// Open loads the saved state and the user's plugin, so that what is wrong with them stops the agent at once.
func Open(ctx context.Context, config Config) (*Protector, error) {
	excess, err := config.excess()
	if err != nil {
		return nil, err
	}
	file := store(filepath.Join(config.StateDir, "qos.json"))
	state, err := file.load()
	if err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	module, err := qos.NewModule(ctx, "")
	if err != nil {
		return nil, err
	}
	if err := config.follow(module); err != nil {
		module.Close()
		return nil, err
	}
	p := &Protector{config: config, machine: machine{
		probe.New(probe.Config{ProcDir: config.ProcDir, CgroupDir: config.CgroupDir, KubeletDir: config.KubeletDir, NoBPF: config.NoBPF || !config.Enabled, Cards: config.Cards}),
		&runtime{endpoint: config.RuntimeEndpoint},
	}}
	p.loop = &qos.Loop{
		Client: config.Client, Events: config.Events, Machine: p.machine, Module: module,
		Excess: excess, MaxEvictions: config.MaxEvictions, State: state, Save: file.save,
	}
	p.metrics = newMetrics(config.Registry, config.NodeName, module, p.machine.Waits)
	return p, nil
}

// Close leaves quotas and the taint as they are, for the next agent.
func (p *Protector) Close() {
	p.machine.Rest()
	p.machine.close()
	p.loop.Module.Close()
}

// A Cluster gives the node and its pods.
type Cluster interface {
	Object() *corev1.Node
	Pods() []*corev1.Pod
}

// Run cycles until ctx ends.
func (p *Protector) Run(ctx context.Context, cluster Cluster) error {
	on, policies := p.config.Enabled && p.config.Custom != nil, func() *crane.Policies { return &crane.Policies{} }
	if on {
		follower, err := crane.Follow(ctx, p.config.Custom)
		if err != nil {
			return err
		}
		policies = follower.Policies
	} else if state := p.loop.State; state.Plugin == "" && len(state.Lowered) == 0 {
		// No agent has acted here, so a taint is Crane's own.
		return nil
	}
	var told string
	for ctx.Err() == nil {
		started, pause := time.Now(), qos.LeastInterval
		if current := policies(); current != nil {
			report := p.loop.Cycle(ctx, started, cluster.Object(), cluster.Pods(), current)
			p.metrics.observe(report, started)
			told = tell(ctx, report, told)
			if !on && report.Idle && report.Err == nil {
				return nil
			}
			// Rates need a second sample, and a restart should not cost a whole cycle.
			if pause = p.config.Interval; report.First {
				pause = min(pause, time.Second)
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(pause-time.Since(started), pause/2)):
		}
	}
	return nil
}

// tell logs a failure once for as long as it lasts, and returns it.
func tell(ctx context.Context, report *qos.Report, told string) string {
	logger := klog.FromContext(ctx)
	for _, evicted := range report.Evicted {
		logger.Info("Evicted a pod to relieve the node", "pod", klog.KObj(evicted.Pod))
	}
	if report.Err == nil || ctx.Err() != nil {
		return ""
	}
	if report.Err.Error() != told {
		logger.Error(report.Err, "Part of a QoS cycle failed")
	}
	return report.Err.Error()
}
