package quota

import (
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

var (
	gaugeLabels = []string{"name", "resource", "tree", "is_parent", "parent", "field"}
	statusGauge = prometheus.NewDesc("scheduler_elastic_quota_status", "A quota's figures, with CPU in millicores.", gaugeLabels, nil)
	specGauge   = prometheus.NewDesc("scheduler_elastic_quota_spec", "A quota's min, max and weight, with CPU in millicores.", gaugeLabels, nil)
)

type metrics struct {
	statusDuration prometheus.Histogram
	process, calls *prometheus.HistogramVec
}

func newMetrics() metrics {
	short := prometheus.ExponentialBuckets(0.00001, 2, 15)
	return metrics{
		statusDuration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "scheduler_update_elastic_quota_status_duration_seconds", Help: "How long a round of status writes takes.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 15),
		}),
		process: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "scheduler_elastic_quota_process_latency", Help: "Seconds spent on a pod's quota.", Buckets: short,
		}, []string{"operation"}),
		calls: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "scheduler_elastic_quota_hook_plugin_latency", Help: "Seconds spent in the quota plugin.", Buckets: short,
		}, []string{"plugin", "operation"}),
	}
}

func (m metrics) observe(operation string, since time.Time) {
	m.process.WithLabelValues(operation).Observe(time.Since(since).Seconds())
}

func (m metrics) observeCall(plugin, operation string, since time.Time) {
	m.calls.WithLabelValues(plugin, operation).Observe(time.Since(since).Seconds())
}

func (m metrics) all() []prometheus.Collector {
	return []prometheus.Collector{m.statusDuration, m.process, m.calls}
}

// Describe implements prometheus.Collector.
func (m *Manager) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- statusGauge
	descriptions <- specGauge
	for _, collector := range m.metrics.all() {
		collector.Describe(descriptions)
	}
}

// Collect implements prometheus.Collector. Only the leader has gauges, so that sums over replicas are right.
func (m *Manager) Collect(out chan<- prometheus.Metric) {
	for _, collector := range m.metrics.all() {
		collector.Collect(out)
	}
	if !m.running.Load() || !m.open.Load() {
		return
	}
	m.mu.Lock()
	accounts := make([]account, 0, len(m.accounts))
	for _, a := range m.accounts {
		if a.spec != nil {
			accounts = append(accounts, account{object: a.object, spec: a.spec, status: a.status})
		}
	}
	m.mu.Unlock()
	for i := range accounts {
		a := &accounts[i]
		emit := func(gauge *prometheus.Desc, field string, list amounts) {
			seen := map[string]bool{}
			for _, amount := range list {
				if !seen[amount.Resource] {
					seen[amount.Resource] = true
					out <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, float64(amount.Value), a.spec.Name, amount.Resource,
						a.spec.Tree, strconv.FormatBool(a.object.IsParent()), a.object.Parent(), strings.TrimPrefix(field, elasticquota.Prefix))
				}
			}
		}
		for field, list := range map[string]amounts{"min": a.spec.Min, "max": a.spec.Max, "sharedWeight": a.spec.Weight} {
			emit(specGauge, field, list)
			emit(statusGauge, field, list)
		}
		for key, list := range outputs(a.status) {
			emit(statusGauge, key, list)
		}
		emit(statusGauge, "used", a.status.GetUsed())
		if a.spec.IsTreeRoot {
			unschedulable, _ := a.object.Resources(elasticquota.UnschedulableKey) // It has had its event.
			emit(statusGauge, elasticquota.UnschedulableKey, unitsOf(unschedulable).list())
		}
	}
}
