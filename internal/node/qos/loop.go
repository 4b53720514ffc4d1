// Package qos is the host's side of node QoS, for the agent and the simulator alike. Each cycle samples a node, asks
// the qos plugin for a plan, checks it, and carries it out.
package qos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The defaults of the agent's flags.
const (
	DefaultInterval     = 10 * time.Second
	DefaultExcess       = 0.1
	DefaultMaxEvictions = 5
)

// LeastInterval is the shortest time between samples. The kernel counts CPU time in hundredths of a second.
const LeastInterval = 100 * time.Millisecond

// cycleTimeout keeps a hung API server or runtime from having old samples acted on.
const cycleTimeout = 30 * time.Second

// A Loop looks after one node. It is not safe for concurrent use.
type Loop struct {
	Client  kubernetes.Interface
	Events  events.EventRecorder
	Machine Machine
	Module  *Module
	// Excess is how far to overshoot when closing a gap: 0.1 is a tenth.
	Excess float64
	// MaxEvictions caps the evictions of one cycle.
	MaxEvictions int
	// State may be set before the first cycle, to what Save was last given.
	State State
	// Save, if set, is called when the state has changed, and before any quota is lowered.
	Save func(State) error

	saved    State
	problems []string
	lastCPU  map[types.UID]float64
	// evicted holds pods that may not look terminating yet.
	evicted map[types.UID]bool
}

type cycle struct {
	*Loop
	*Report
	policies *crane.Policies
	rules    []crane.ActiveRule
	sample   *Sample
	vanished map[types.UID]float64

	query *abi.QosQuery
	pods  []*corev1.Pod
	// written holds the containers whose quota this cycle has set, or tried to.
	written map[*Container]bool
}

// Cycle takes one sample of a node with its pods, and acts on it. A step that fails does not stop the others.
func (l *Loop) Cycle(ctx context.Context, now time.Time, node *corev1.Node, pods []*corev1.Pod, policies *crane.Policies) *Report {
	ctx, cancel := context.WithTimeout(ctx, cycleTimeout)
	defer cancel()
	if l.evicted == nil {
		l.evicted, l.saved = map[types.UID]bool{}, l.State
		l.State = l.saved.clone()
	}
	c := &cycle{Loop: l, Report: &Report{}, policies: policies, written: map[*Container]bool{}}
	var problems []string
	c.rules, problems = policies.For(node)
	c.tellProblems(node, problems)

	if len(c.rules)+len(l.State.Lowered) == 0 {
		l.Machine.Rest()
		c.Idle, l.lastCPU = true, nil
	} else {
		c.measure(ctx, now, node, pods)
		c.forgetChanged()
		c.restoreOrphans(ctx)
	}
	// Undoing needs no plugin, so a broken one cannot stand in its way.
	if !slices.ContainsFunc(c.rules, func(r crane.ActiveRule) bool { return !r.Preview }) {
		c.setPressure(ctx, node, false)
	}
	if len(c.rules) == 0 {
		l.State.Plugin, l.State.PluginState, l.State.Triggered = "", nil, nil
	} else if !c.First {
		c.fail(l.Module.use(func(plugin *guest.Plugin) error { return c.decide(ctx, plugin) }))
	}
	if !errors.Is(c.Err, errUnsaved) {
		c.fail(l.save())
	}
	return c.Report
}

func (c *cycle) measure(ctx context.Context, now time.Time, node *corev1.Node, pods []*corev1.Pod) {
	started := time.Now()
	c.sample = NewSample(now, node, pods, c.rules)
	if err := c.Machine.Measure(ctx, c.sample); err != nil {
		c.fail(fmt.Errorf("measuring the node: %w", err))
	}
	c.sample.addElastic()
	c.remember()
	c.First, c.Measuring = c.sample.First, time.Since(started)
}

// decide asks again after each failure, with the failed step ruled out, so that the plugin gives no credit for it.
// A plan may not repeat a failed step, so the rounds end.
func (c *cycle) decide(ctx context.Context, plugin *guest.Plugin) error {
	c.describe(plugin.Manifest)
	for ctx.Err() == nil {
		started := time.Now()
		plan, err := c.Module.plan(plugin, c.query)
		c.Deciding += time.Since(started)
		if err != nil {
			return err
		}
		if c.Plans++; c.Plans == 1 {
			c.adopt(plugin, plan)
			c.setPressure(ctx, c.sample.Node, plan.UnderPressure)
		}
		if c.evict(ctx, plan.Evictions) && c.setQuotas(ctx, plan.Quotas) {
			return nil
		}
	}
	return fmt.Errorf("the cycle was cut short: %w", ctx.Err())
}

func (c *cycle) adopt(plugin *guest.Plugin, plan *abi.QosPlan) {
	c.State.Plugin, c.State.PluginState, c.UnderPressure = plugin.Manifest.Name, plan.State, plan.UnderPressure
	for i, rule := range c.query.Rules {
		c.Rules = append(c.Rules, RuleReport{
			Name: rule.Name, Status: plan.Statuses[i],
			Blind: len(rule.Samples) == 0, High: slices.ContainsFunc(rule.Samples, rule.High),
		})
	}
	c.tellStatuses()
}
