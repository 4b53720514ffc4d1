package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// A declarer writes on each saved pod the group and the queue that other projects' objects give it, since a snapshot has
// none of those. It lists a kind when the first pod needs it.
type declarer struct {
	ctx    context.Context
	custom dynamic.Interface
	gaps   map[string]int

	// listed holds the kinds that have been asked for, with the error if that was refused.
	listed map[schema.GroupVersionResource]error
	owners map[podgroup.Ref]*podgroup.Owner
	specs  map[podgroup.Key]*podgroup.Spec
	// names holds the one that each group is saved under, and titles how many groups have each title.
	names  map[podgroup.Key]string
	titles map[string]int
}

func newDeclarer(ctx context.Context, custom dynamic.Interface, gaps map[string]int) *declarer {
	return &declarer{
		ctx: ctx, custom: custom, gaps: gaps, listed: map[schema.GroupVersionResource]error{}, owners: map[podgroup.Ref]*podgroup.Owner{},
		specs: map[podgroup.Key]*podgroup.Spec{}, names: map[podgroup.Key]string{}, titles: map[string]int{},
	}
}

func (d *declarer) list(resource schema.GroupVersionResource, keep func(*unstructured.Unstructured)) (err error) {
	if _, done := d.listed[resource]; done {
		return nil
	}
	each(d.ctx, &err, resource.GroupResource().String(), d.custom.Resource(resource).List, func(object *unstructured.Unstructured) error {
		keep(object)
		return nil
	})
	d.listed[resource] = err
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (d *declarer) owner(ref podgroup.Ref) (*podgroup.Owner, error) {
	vendors := hami.DefaultVendors()
	err := d.list(ref.Kind.GroupVersionResource, func(object *unstructured.Unstructured) {
		d.owners[podgroup.Ref{Kind: ref.Kind, Namespace: object.GetNamespace(), Name: object.GetName()}] = podgroup.ReadOwner(ref.Kind, object, vendors)
	})
	if owner := d.owners[podgroup.Ref{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}]; owner != nil {
		return owner, err
	}
	return &podgroup.Owner{Ref: ref, Missing: cmp.Or[error](d.listed[ref.Kind.GroupVersionResource], apierrors.NewNotFound(ref.Kind.GroupResource(), ref.Name))}, err
}

func (d *declarer) spec(key podgroup.Key) (*podgroup.Spec, error) {
	api := key.API
	err := d.list(api.GroupVersionResource, func(object *unstructured.Unstructured) {
		var group podgroup.PodGroup
		malformed := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &group)
		d.specs[api.Key(object.GetNamespace(), object.GetName())] = api.Read(&group, malformed)
	})
	return d.specs[key], err
}

func (d *declarer) write(live, pod *corev1.Pod) (err error) {
	var owner *podgroup.Owner
	if ref := podgroup.OwnerOf(live); ref.Kind != nil {
		if owner, err = podgroup.Climb(ref, d.owner); err != nil {
			return err
		} else if apierrors.IsForbidden(owner.Missing) {
			d.gaps["belong to a workload that you may not list, so they lack any group or queue that it declares"]++
		}
	}
	// In a simulation every pod is Inlay's.
	declared := podgroup.Declare(live, owner, func(string) bool { return true })
	terms, foreign := declared.Terms, declared.Source != "" || declared.API == podgroup.Volcano || declared.API == podgroup.KAI
	var spec *podgroup.Spec
	if foreign && declared.API != nil {
		if spec, err = d.spec(declared.Key); err != nil {
			return err
		} else if spec != nil && spec.Problem == "" {
			terms = spec.Over(terms)
		}
	}
	annotate := func(key, value string) {
		if value != "" {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
		}
	}
	annotate(podgroup.QueueKey, podgroup.QueueOf(live, spec, owner))
	annotate(podgroup.TopologyKey, terms.Topology)
	annotate(podgroup.PreferredKey, terms.Preferred)
	switch {
	case foreign && terms.Size > 0:
		annotate(podgroup.NameKey, d.nameOf(&declared, live))
		annotate(podgroup.MinKey, strconv.Itoa(terms.Size))
	case foreign:
		d.gaps["are in a group whose size cannot be read, so they are placed one by one"]++
		fallthrough
	case declared.Name == "":
		delete(pod.Labels, podgroup.KueueGroupKey)
	}
	return nil
}

// nameOf numbers the groups of one title, which are from different projects or runs.
func (d *declarer) nameOf(declared *podgroup.Declaration, pod *corev1.Pod) string {
	if d.names[declared.Key] == "" {
		title := declared.Title(pod)
		d.titles[pod.Namespace+"/"+title]++
		d.names[declared.Key] = fmt.Sprintf("%s#%d", title, d.titles[pod.Namespace+"/"+title])
	}
	return d.names[declared.Key]
}

// chooseQuota does for any pod what the scheduler does for one that it has yet to place.
func chooseQuota(pod *corev1.Pod, quotas *elasticquota.Index) {
	if queue := podgroup.QueueOn(&pod.ObjectMeta); pod.Labels[elasticquota.NameLabel] == "" && quotas.CheckQueue(pod.Namespace, queue) == nil {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, elasticquota.NameLabel, queue)
	}
}
