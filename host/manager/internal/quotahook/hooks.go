// Package quotahook is the admission of ElasticQuotas, and of the pods that go into them.
package quotahook

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

type quota = elasticquota.ElasticQuota

// A Cache gives all quotas, with labels and namespaces that are a moment old.
type Cache interface {
	Cached(context.Context) (*elasticquota.Index, error)
}

// A Checker answers the API server.
type Checker struct {
	Store   Cache
	Live    client.Reader
	Writer  client.Writer
	Gates   elasticquota.Gates
	Vendors hami.Vendors
	// SystemNamespaces may use the system quota, as Kubernetes' own may.
	SystemNamespaces []string

	// admitting holds a mutex for each of a few groups of quotas, so that a burst of pods does not race for one annotation.
	admitting [64]sync.Mutex
}

// lock takes a quota's mutex, and returns what gives it back.
func (c *Checker) lock(name string) (unlock func()) {
	turn := &c.admitting[crc32.ChecksumIEEE([]byte(name))%uint32(len(c.admitting))]
	turn.Lock()
	return turn.Unlock
}

// Hooks returns the webhooks, at Koordinator's paths.
func (c *Checker) Hooks() []hooks.Hook {
	const quotaPath = "-scheduling-sigs-k8s-io-v1alpha1-elasticquota"
	type operations = []registrationv1.OperationType
	const create, update, remove = registrationv1.Create, registrationv1.Update, registrationv1.Delete
	pods := corev1.SchemeGroupVersion.WithResource("pods")
	all := []hooks.Hook{
		{
			Name: "quota-defaults.inlay.dev", Path: "/mutate" + quotaPath, Mutating: true,
			Resource: elasticquota.Resource, Operations: operations{create}, Handler: mutating(c.defaultQuota),
		},
		{
			Name: "quota.inlay.dev", Path: "/validate" + quotaPath,
			Resource: elasticquota.Resource, Operations: operations{create, update, remove}, When: quotaEdited, Handler: validating(c.checkQuota),
		},
		{
			Name: "pod-quota.inlay.dev", Path: "/validate-pod", Writes: c.Gates.Admission,
			Resource: pods, Operations: operations{create, update}, When: c.podNeedsCheck, Handler: validating(c.checkPod),
		},
	}
	if c.Gates.MultiQuotaTree {
		all = append(all, hooks.Hook{
			Name: "pod-tree.inlay.dev", Path: "/mutate-pod", Mutating: true,
			Resource: pods, Operations: operations{create}, When: c.podMayBeInTree, Handler: mutating(c.confinePod),
		})
	}
	return all
}

// A change has no old object when one is created, and no new one when one is deleted.
type change[T any] struct {
	old, new *T
	dryRun   bool
	// warn adds a warning to the answer.
	warn func(string)
}

func decode[T any](raw []byte) (object *T, err error) {
	if len(raw) > 0 {
		err = json.Unmarshal(raw, &object)
	}
	return object, err
}

func validating[T any](check func(context.Context, change[T]) error) admission.HandlerFunc {
	return func(ctx context.Context, request admission.Request) admission.Response {
		var warnings []string
		c := change[T]{dryRun: request.DryRun != nil && *request.DryRun, warn: func(text string) { warnings = append(warnings, text) }}
		var err error
		if c.new, err = decode[T](request.Object.Raw); err == nil {
			c.old, err = decode[T](request.OldObject.Raw)
		}
		if err != nil || c.old == nil && c.new == nil {
			return hooks.Unreadable(err)
		}
		response := hooks.Answer(check(ctx, c))
		return response.WithWarnings(warnings...)
	}
}

// mutating compares the object with itself as decoded, so fields that this program does not know are left alone.
func mutating[T any](mutate func(context.Context, *T) error) admission.HandlerFunc {
	return func(ctx context.Context, request admission.Request) admission.Response {
		object, err := decode[T](request.Object.Raw)
		if err != nil || object == nil {
			return hooks.Unreadable(err)
		}
		before, _ := json.Marshal(object) // What was decoded encodes.
		if err := mutate(ctx, object); err != nil {
			return hooks.Answer(err)
		}
		after, _ := json.Marshal(object)
		return admission.PatchResponseFromRaw(before, after)
	}
}

// quotaEdited leaves out the scheduler's status patches, which so pass even while no manager runs.
func quotaEdited(context.Context) (string, error) {
	return "request.operation != 'UPDATE' || object.?spec.orValue({}) != oldObject.?spec.orValue({}) || " +
		hooks.Differs("labels", placeLabels...) + " || " + hooks.Differs("annotations", usersAnnotations...), nil
}

func (c *Checker) podNeedsCheck(ctx context.Context) (string, error) {
	created, err := c.podMayBeIn(ctx, func(q *quota) bool { return c.Gates.Admission || q.IsParent() && !c.Gates.ParentQuotaSubmitPod })
	return "request.operation == 'UPDATE' ? " + hooks.Differs("labels", elasticquota.NameLabel, elasticquota.PreemptibleLabel) + " : " + created, err
}

func (c *Checker) podMayBeInTree(ctx context.Context) (string, error) {
	return c.podMayBeIn(ctx, func(q *quota) bool { return q.Tree() != "" })
}

// podMayBeIn is CEL for the pods that name any quota, or whose namespace leads to one that matters. The others
// cost no call, and can be created while no manager runs.
func (c *Checker) podMayBeIn(ctx context.Context, matters func(*quota) bool) (string, error) {
	// An expression may have 100,000 characters.
	const mostNamespaces = 1000
	index, err := c.Store.Cached(ctx)
	if err != nil {
		return "", err
	}
	namespaces := map[string]bool{}
	for _, q := range index.ByName {
		if matters(q) && !elasticquota.IsBuiltIn(q.Name) {
			for _, namespace := range boundNamespaces(index, q) {
				namespaces[namespace] = true
			}
		}
	}
	bound := "request.namespace in " + hooks.List(slices.Sorted(maps.Keys(namespaces)))
	if len(namespaces) > mostNamespaces {
		bound = "request.namespace != 'kube-system'"
	}
	return fmt.Sprintf("object.metadata.?labels[?%q].orValue('') != '' || %s", elasticquota.NameLabel, bound), nil
}

// boundNamespaces returns those whose pods are in a quota without naming it.
func boundNamespaces(index *elasticquota.Index, q *quota) []string {
	return slices.DeleteFunc(append(q.Namespaces(), q.Namespace), func(namespace string) bool {
		return index.Find(namespace, "") != q.Name || len(validation.IsDNS1123Label(namespace)) > 0
	})
}
