package usage

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
)

var cardSeconds = prometheus.NewDesc("inlay_usage_card_seconds_total",
	"Card time that pods have held since this scheduler became the leader.", []string{"quota", "namespace", "model"}, nil)

// Describe implements prometheus.Collector.
func (m *Meter) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- cardSeconds }

// Collect implements prometheus.Collector. Only the leader has counters, so that sums over replicas are right. They start
// from zero: one that went on from the last save could step back after a crash, which Prometheus would count as all new.
func (m *Meter) Collect(out chan<- prometheus.Metric) {
	seconds := map[usagerecord.Account]float64{}
	m.mu.Lock()
	if m.takeover != nil {
		now := m.now()
		for key, a := range m.accounts {
			a.change(now, 0)
			seconds[key] = a.seconds
		}
	}
	m.mu.Unlock()
	for a, value := range seconds {
		out <- prometheus.MustNewConstMetric(cardSeconds, prometheus.CounterValue, value, a.Quota, a.Namespace, a.Model)
	}
}
