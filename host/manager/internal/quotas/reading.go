package quotas

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// A Reading answers the questions of one request from the API server, so it sees every write that was complete
// when it began. It fetches only what is asked for, since a cluster may have thousands of quotas. After an error
// it finds nothing, and Err tells.
type Reading struct {
	ctx     context.Context
	live    client.Reader
	version string
	err     error

	complete bool
	all      []*elasticquota.ElasticQuota
}

// Read begins a reading.
func Read(ctx context.Context, live client.Reader) *Reading { return &Reading{ctx: ctx, live: live} }

// Err returns the first error.
func (r *Reading) Err() error { return r.err }

// All returns every quota, and keeps them to answer later questions.
func (r *Reading) All() []*elasticquota.ElasticQuota {
	if !r.complete {
		r.all, r.complete = r.fetch(&client.ListOptions{}), true
	}
	return r.all
}

// Named returns the quotas of a name, of which there should be one at most.
func (r *Reading) Named(name string) []*elasticquota.ElasticQuota {
	return r.find(client.MatchingFields{"metadata.name": name}, func(q *elasticquota.ElasticQuota) bool { return q.Name == name })
}

// Children returns the quotas whose label names a parent.
func (r *Reading) Children(parent string) []*elasticquota.ElasticQuota {
	if len(validation.IsValidLabelValue(parent)) > 0 {
		return nil
	}
	return r.find(client.MatchingLabels{elasticquota.ParentLabel: parent}, func(q *elasticquota.ElasticQuota) bool {
		return q.Labels[elasticquota.ParentLabel] == parent
	})
}

// Ancestry returns an index with a quota's ancestors, as far as they can be followed.
func (r *Reading) Ancestry(q *elasticquota.ElasticQuota) *elasticquota.Index {
	var above []*elasticquota.ElasticQuota
	for range elasticquota.MaxDepth {
		if q == nil || q.Name == elasticquota.Root || q.Parent() == elasticquota.Root {
			break
		}
		if q = r.One(q.Parent()); q != nil {
			above = append(above, q)
		}
	}
	return elasticquota.NewIndex(above, elasticquota.Gates{})
}

// One returns the quota that counts for a name, or nil.
func (r *Reading) One(name string) *elasticquota.ElasticQuota {
	return elasticquota.NewIndex(r.Named(name), elasticquota.Gates{}).ByName[name]
}

func (r *Reading) find(selector client.ListOption, matches func(*elasticquota.ElasticQuota) bool) (found []*elasticquota.ElasticQuota) {
	if !r.complete {
		return r.fetch(selector)
	}
	for _, q := range r.all {
		if matches(q) {
			found = append(found, q)
		}
	}
	return found
}

func (r *Reading) fetch(selector client.ListOption) (found []*elasticquota.ElasticQuota) {
	// Only the first list makes the API server wait for its own cache to be current.
	since := &metav1.ListOptions{ResourceVersion: r.version}
	if r.version != "" {
		since.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	}
	if r.err == nil {
		found, r.version, r.err = list(r.ctx, r.live, selector, &client.ListOptions{Raw: since})
	}
	return found
}
