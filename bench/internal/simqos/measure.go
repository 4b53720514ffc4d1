package simqos

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	podqos "k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"

	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/kube/recorder"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// A Result is what QoS made of a workload's load.
type Result struct {
	SimulatedSeconds float64 `json:"simulatedSeconds"`
	// These add up, over the nodes, the time for which some rule's series was above its watermark.
	SecondsOverWatermark           float64 `json:"secondsOverWatermark"`
	SecondsOverWatermarkWithoutQoS float64 `json:"secondsOverWatermarkWithoutQoS"`

	Evictions     int `json:"evictions"`
	QuotasLowered int `json:"quotasLowered"`
	QuotasRaised  int `json:"quotasRaised"`
	// What was not undone by the end.
	StillThrottled int `json:"stillThrottled"`
	StillTainted   int `json:"stillTainted"`

	// A decision is one plan for one node. The rate is in real time, with sampling and the API's writes.
	Decisions          int     `json:"decisions"`
	DecisionsPerSecond float64 `json:"decisionsPerSecond"`
}

// Write prints the result for a person.
func (r *Result) Write(out io.Writer) error {
	_, err := fmt.Fprintf(out, `
QoS over %v of simulated load:
  over a watermark   %.0f node-seconds; %.0f without QoS
  evictions          %d
  CPU quotas         %d steps down, %d up
  at the end         %d containers throttled, %d nodes tainted
  decisions          %d, at %.0f a second
`, time.Duration(r.SimulatedSeconds)*time.Second, r.SecondsOverWatermark, r.SecondsOverWatermarkWithoutQoS, r.Evictions,
		r.QuotasLowered, r.QuotasRaised, r.StillThrottled, r.StillTainted, r.Decisions, r.DecisionsPerSecond)
	return err
}

// Measure plays the load of a cluster's placed pods on a simulated clock, at the agent's usual interval: once with
// nobody acting, and once with QoS. Evicted pods are not replaced.
func Measure(ctx context.Context, client kubernetes.Interface, module *qos.Module, w *workload.Workload, display *progress.Display) (*Result, error) {
	nodes, pods, err := read(ctx, client)
	if err != nil {
		return nil, err
	}
	f, err := newFleet(ctx, client, module, w.Events)
	if err != nil {
		return nil, err
	}
	policies, cycles, epoch := crane.NewPolicies(w.QoS.Objects), int(w.QoS.For/qos.DefaultInterval), time.Now()
	clock := func(cycle int) time.Time { return epoch.Add(time.Duration(cycle) * qos.DefaultInterval) }
	r := &Result{SimulatedSeconds: clock(cycles).Sub(epoch).Seconds()}

	display.Begin("playing the load without QoS", len(nodes))
	for _, node := range nodes {
		m := newMachine(recorder.Silent(""))
		rules, _ := policies.For(node)
		for cycle := 0; cycle <= cycles && ctx.Err() == nil; cycle++ {
			if over, err := unattended(ctx, m, qos.NewSample(clock(cycle), node, pods[node.Name], rules), rules); err != nil {
				return nil, err
			} else if over {
				r.SecondsOverWatermarkWithoutQoS += qos.DefaultInterval.Seconds()
			}
		}
		display.Step()
	}

	display.Begin("playing the load with QoS", cycles+1)
	if err := module.Load(); err != nil {
		return nil, err
	}
	started := time.Now()
	for cycle := range cycles + 1 {
		for i, report := range f.step(ctx, clock(cycle), nodes, pods, policies) {
			if r.add(report) && report.Err == nil {
				nodes[i], report.Err = client.CoreV1().Nodes().Get(ctx, nodes[i].Name, metav1.GetOptions{})
			}
			if report.Err != nil {
				return nil, fmt.Errorf("QoS: %w", report.Err)
			}
		}
		display.Step()
	}
	r.DecisionsPerSecond = float64(r.Decisions) / time.Since(started).Seconds()
	for _, node := range nodes {
		r.StillThrottled += len(f.loops[node.Name].State.Lowered)
		if slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == qos.TaintKey }) {
			r.StillTainted++
		}
	}
	return r, ctx.Err()
}

func read(ctx context.Context, client kubernetes.Interface) (nodes []*corev1.Node, pods map[string][]*corev1.Pod, err error) {
	nodeList, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	podList, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	for i := range nodeList.Items {
		nodes = append(nodes, &nodeList.Items[i])
	}
	var all []*corev1.Pod
	for i := range podList.Items {
		pod := &podList.Items[i]
		// The memory engine sets no defaults.
		pod.Status.QOSClass, all = podqos.GetPodQOS(pod), append(all, pod)
	}
	return nodes, byNode(all), nil
}

// unattended reports whether a machine that nobody looks after is over a watermark.
func unattended(ctx context.Context, m *machine, sample *qos.Sample, rules []crane.ActiveRule) (over bool, err error) {
	err = m.Measure(ctx, sample)
	for _, rule := range rules {
		for _, series := range sample.Select(rule.Metric, rule.Series) {
			over = over || !sample.First && series.Value > float64(rule.Watermark)
		}
	}
	return over, err
}

// add reports whether the node's object has changed.
func (r *Result) add(report *qos.Report) (changed bool) {
	r.Decisions += report.Plans
	r.Evictions += len(report.Evicted)
	if slices.ContainsFunc(report.Rules, func(rule qos.RuleReport) bool { return rule.High }) {
		r.SecondsOverWatermark += qos.DefaultInterval.Seconds()
	}
	for _, step := range report.Steps {
		switch {
		case step.Executor == qos.Schedule:
			changed = true
		case step.Executor == qos.Throttle && step.Restores:
			r.QuotasRaised++
		case step.Executor == qos.Throttle:
			r.QuotasLowered++
		}
	}
	return changed
}
