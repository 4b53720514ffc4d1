package protect

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/agent/internal/probe"
	"github.com/inlay-scheduler/inlay/host/agent/internal/runq"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	cranePrefix = "crane_craneAgent_"
	// The space is Crane's, and dashboards match on it.
	analyzeError = "analyzeError "
)

// metrics are Crane's, by name and label.
type metrics struct {
	rules, executors, lastActivity *prometheus.GaugeVec
	executions, failures           *prometheus.CounterVec
	evictions                      prometheus.Counter
	durations                      *prometheus.HistogramVec
	quantiles                      *prometheus.SummaryVec
	// cycles is Inlay's own.
	cycles prometheus.Histogram

	keys map[string]bool
}

func newMetrics(registry prometheus.Registerer, node string, module *qos.Module, waits func() map[types.UID]*probe.PodWaits) *metrics {
	registry.MustRegister(collector{node, module, waits})
	with := promauto.With(prometheus.WrapRegistererWithPrefix(cranePrefix, registry))
	executor, step := []string{"subcomponent", "step"}, []string{"module", "subcomponent", "step"}
	buckets := prometheus.ExponentialBuckets(0.001, 2, 16)
	return &metrics{
		cycles:       promauto.With(registry).NewHistogram(prometheus.HistogramOpts{Name: "inlay_qos_cycle_seconds", Help: "How long a whole cycle takes.", Buckets: buckets}),
		rules:        with.NewGaugeVec(prometheus.GaugeOpts{Name: "analyzer_status", Help: "1 while a rule is triggered, restored or without a sample, or the node takes pods."}, []string{"key", "type"}),
		executors:    with.NewGaugeVec(prometheus.GaugeOpts{Name: "executor_status", Help: "1 if the executor acted in the last cycle."}, executor),
		executions:   with.NewCounterVec(prometheus.CounterOpts{Name: "executor_status_total", Help: "Cycles in which the executor acted."}, executor),
		failures:     with.NewCounterVec(prometheus.CounterOpts{Name: "executor_error_total", Help: "The executor's steps that failed or were refused."}, executor),
		evictions:    with.NewCounter(prometheus.CounterOpts{Name: "executor_evict_total", Help: "Pods evicted."}),
		lastActivity: with.NewGaugeVec(prometheus.GaugeOpts{Name: "last_activity", Help: "When the step last ran, in seconds since 1970."}, step),
		durations: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "step_duration_seconds", Help: "How long the step takes.", Buckets: buckets,
		}, step),
		quantiles: with.NewSummaryVec(prometheus.SummaryOpts{
			Name: "step_duration_quantile_summary", Help: "How long the step takes.", Objectives: map[float64]float64{0.5: 0.05, 0.9: 0.01, 0.99: 0.001},
		}, step),
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (m *metrics) observe(report *qos.Report, started time.Time) {
	timed := func(took time.Duration, labels ...string) {
		m.lastActivity.WithLabelValues(labels...).Set(float64(started.Unix()))
		m.durations.WithLabelValues(labels...).Observe(took.Seconds())
		m.quantiles.WithLabelValues(labels...).Observe(took.Seconds())
	}
	if !report.Idle {
		m.cycles.Observe(time.Since(started).Seconds())
		timed(report.Measuring, "StateCollector", "", "main")
	}
	if report.Plans > 0 {
		timed(report.Deciding, "AnomalyAnalyzer", "", "main")
	}
	if report.Plans > 0 || report.Idle {
		m.observeRules(report)
	}
	m.evictions.Add(float64(len(report.Evicted)))
	for _, executor := range []qos.Executor{qos.Schedule, qos.Evict, qos.Throttle} {
		for direction, restores := range map[string]bool{"avoid": false, "restore": true} {
			var took time.Duration
			acted, failed := false, 0.0
			for _, step := range report.Steps {
				if step.Executor == executor && step.Restores == restores {
					took, acted, failed = took+step.Took, true, failed+oneIf(step.Failed)
				}
			}
			m.executors.WithLabelValues(string(executor), direction).Set(oneIf(acted))
			m.executions.WithLabelValues(string(executor), direction).Add(oneIf(acted))
			m.failures.WithLabelValues(string(executor), direction).Add(failed)
			if acted {
				timed(took, "ActionExecutor", string(executor), direction)
			}
		}
	}
}

func (m *metrics) observeRules(report *qos.Report) {
	gone := m.keys
	m.keys = map[string]bool{}
	for _, rule := range report.Rules {
		key := strings.Replace(rule.Name, "/", ".", 1)
		m.keys[key] = true
		delete(gone, key)
		m.rules.WithLabelValues(key, "avoidance").Set(oneIf(rule.Status == abi.RuleStatus_RULE_STATUS_TRIGGERED))
		m.rules.WithLabelValues(key, "restore").Set(oneIf(rule.Status == abi.RuleStatus_RULE_STATUS_RESTORED))
		m.rules.WithLabelValues(key, analyzeError).Set(oneIf(rule.Blind))
	}
	for key := range gone {
		m.rules.DeletePartialMatch(prometheus.Labels{"key": key})
	}
	m.rules.WithLabelValues("", "enableScheduling").Set(oneIf(!report.UnderPressure))
}

var (
	latency = prometheus.NewDesc("inlay_pod_run_queue_latency_seconds", "How long the pod's threads wait for a CPU.", []string{"node", "namespace", "pod", "source"}, nil)
	plugin  = prometheus.NewDesc("inlay_qos_plugin_info", "The qos plugin in use.", []string{"plugin", "digest"}, nil)
	calls   = prometheus.NewDesc("inlay_qos_plugin_calls_total", "Calls to the qos plugin.", nil, nil)
	fuel    = prometheus.NewDesc("inlay_qos_plugin_fuel_total", "The fuel that the qos plugin has used.", nil, nil)
	faults  = prometheus.NewDesc("inlay_qos_plugin_faults_total", "The qos plugin's traps and refused plans.", nil, nil)
	memory  = prometheus.NewDesc("inlay_qos_plugin_memory_bytes", "The size of the qos plugin's memory.", nil, nil)
)

// A collector has Inlay's own metrics.
type collector struct {
	node   string
	module *qos.Module
	waits  func() map[types.UID]*probe.PodWaits
}

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{latency, plugin, calls, fuel, faults, memory} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	if name, digest := c.module.Plugin(); name != "" {
		stats := &c.module.Stats
		out <- prometheus.MustNewConstMetric(plugin, prometheus.GaugeValue, 1, name, digest)
		out <- prometheus.MustNewConstMetric(calls, prometheus.CounterValue, float64(stats.Calls.Load()))
		out <- prometheus.MustNewConstMetric(fuel, prometheus.CounterValue, float64(stats.Fuel.Load()))
		out <- prometheus.MustNewConstMetric(faults, prometheus.CounterValue, float64(stats.Faults.Load()))
		out <- prometheus.MustNewConstMetric(memory, prometheus.GaugeValue, float64(stats.MemoryBytes.Load()))
	}
	for _, waits := range c.waits() {
		count, buckets, source := uint64(0), map[float64]uint64{}, "schedstat"
		for i, n := range waits.Counts {
			// Every other bound is enough, and halves the series.
			if count += n; i%2 == 0 {
				buckets[runq.Bound(i).Seconds()] = count
			}
		}
		if waits.Traced {
			source = "ebpf"
		}
		out <- prometheus.MustNewConstHistogram(latency, count, waits.Total.Seconds(), buckets, c.node, waits.Pod.Namespace, waits.Pod.Name, source)
	}
}
