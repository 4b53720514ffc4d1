// Package quotas reads the cluster's quotas for the webhooks: from a cache where a moment's delay does no harm, and
// from the API server where it would.
package quotas

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// A Store is safe for concurrent use. What it returns must not be changed.
type Store struct {
	cached, live client.Reader
	gates        elasticquota.Gates
	system       []string

	mu sync.Mutex
	// index is nil when it must be built again.
	index *elasticquota.Index
}

// NewStore calls changed after each change that could put a pod in another quota or tree.
func NewStore(ctx context.Context, cached cache.Cache, live client.Reader, gates elasticquota.Gates, systemNamespaces []string, changed func()) (*Store, error) {
	s := &Store{cached: cached, live: live, gates: gates, system: systemNamespaces}
	informer, err := cached.GetInformer(ctx, &elasticquota.ElasticQuota{})
	if err != nil {
		return nil, err
	}
	forget := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.index = nil
		changed()
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { forget() },
		DeleteFunc: func(any) { forget() },
		UpdateFunc: func(before, after any) {
			a, b := before.(*elasticquota.ElasticQuota), after.(*elasticquota.ElasticQuota)
			if !maps.Equal(a.Labels, b.Labels) || a.Annotations[elasticquota.NamespacesKey] != b.Annotations[elasticquota.NamespacesKey] {
				forget()
			}
		},
	})
	return s, err
}

// Cached returns all quotas. Their labels and namespaces are a moment old, and all else may be much older.
func (s *Store) Cached(ctx context.Context) (*elasticquota.Index, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index == nil {
		all, _, err := list(ctx, s.cached, client.UnsafeDisableDeepCopy)
		if err != nil {
			return nil, err
		}
		s.index = elasticquota.NewIndex(all, s.gates)
		s.index.SystemNamespaces = s.system
	}
	return s.index, nil
}

func list(ctx context.Context, reader client.Reader, options ...client.ListOption) (quotas []*elasticquota.ElasticQuota, version string, err error) {
	var found elasticquota.ElasticQuotaList
	err = reader.List(ctx, &found, options...)
	for i := range found.Items {
		quotas = append(quotas, &found.Items[i])
	}
	return quotas, found.ResourceVersion, err
}

var weightGauge = prometheus.NewDesc("koord_manager_webhook_quota_shared_weight",
	"A quota's weight in sharing what is idle.", []string{"elasticquota_name", "resource_name"}, nil)

// Describe implements prometheus.Collector.
func (*Store) Describe(out chan<- *prometheus.Desc) { out <- weightGauge }

// Collect implements prometheus.Collector.
func (s *Store) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	all, _, _ := list(ctx, s.cached, client.UnsafeDisableDeepCopy) // Until the cluster is read there is nothing to report.
	for name, q := range elasticquota.NewIndex(all, s.gates).ByName {
		for resource, weight := range q.Weight() {
			out <- prometheus.MustNewConstMetric(weightGauge, prometheus.GaugeValue, weight.AsApproximateFloat64(), name, string(resource))
		}
	}
}
