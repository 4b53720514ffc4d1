// Package profile keeps the quota of each ElasticQuotaProfile as large as the nodes that the profile selects.
package profile

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// Nodes change all the time, so they are added up at intervals.
const interval = 10 * time.Second

type reconciler struct {
	// cached reads nodes only once there is a profile.
	cached  client.Client
	live    client.Reader
	vendors hami.Vendors
	events  events.EventRecorder
}

// AddTo has the leader run the controller.
func AddTo(m manager.Manager, vendors hami.Vendors, recorder events.EventRecorder) error {
	return builder.ControllerManagedBy(m).For(&elasticquota.ElasticQuotaProfile{}).
		Complete(&reconciler{cached: m.GetClient(), live: m.GetAPIReader(), vendors: vendors, events: recorder})
}

// Reconcile implements reconcile.Reconciler. The quota stays when its profile goes.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p := &elasticquota.ElasticQuotaProfile{}
	if err := r.cached.Get(ctx, request.NamespacedName, p); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if p.Labels[elasticquota.TreeLabel] == "" {
		hash := fnv.New64a()
		hash.Write([]byte(p.Namespace + "/" + p.Name))
		patch := client.MergeFrom(p.DeepCopy())
		metav1.SetMetaDataLabel(&p.ObjectMeta, elasticquota.TreeLabel, strconv.FormatUint(hash.Sum64(), 10))
		if err := r.cached.Patch(ctx, p, patch); err != nil {
			return reconcile.Result{}, err
		}
	}

	q := elasticquota.New(p.Namespace, p.Spec.QuotaName)
	err := r.live.Get(ctx, client.ObjectKeyFromObject(q), q)
	reason, before := "UpdateQuotaFailed", q.DeepCopy()
	switch {
	case apierrors.IsNotFound(err):
		reason = "CreateQuotaFailed"
		if err = r.fill(ctx, p, q); err == nil {
			err = r.cached.Create(ctx, q)
		}
	case err == nil:
		if err = r.fill(ctx, p, q); err == nil && !equality.Semantic.DeepEqual(before, q) {
			err = r.cached.Patch(ctx, q, client.MergeFrom(before))
		}
	}
	if err != nil && ctx.Err() == nil {
		r.events.Eventf(p, nil, corev1.EventTypeWarning, reason, "KeepQuota", "quota %.253s: %.700v", p.Spec.QuotaName, err)
	}
	return reconcile.Result{RequeueAfter: interval}, nil
}

// fill sets all of a quota that its profile decides.
func (r *reconciler) fill(ctx context.Context, p *elasticquota.ElasticQuotaProfile, q *elasticquota.ElasticQuota) error {
	selector, err := metav1.LabelSelectorAsSelector(p.Spec.NodeSelector)
	if err != nil {
		return fmt.Errorf("the profile's nodeSelector: %w", err)
	}
	keys, err := elasticquota.Strings(p.Annotations, elasticquota.ResourceKeysKey)
	if err != nil {
		return fmt.Errorf("the profile's %w", err)
	}
	if len(keys) == 0 {
		keys = []string{string(corev1.ResourceCPU), string(corev1.ResourceMemory)}
	}
	var nodes corev1.NodeList
	if err := r.cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	var slices resourcev1.ResourceSliceList
	if err := r.cached.List(ctx, &slices, client.UnsafeDisableDeepCopy); err != nil && !meta.IsNoMatchError(err) { // Kubernetes has them from 1.34 on.
		return err
	}
	sliced := r.vendors.Drivers().CardsByNode(slices.Items)
	all, unschedulable := amounts{}, amounts{}
	for i := range nodes.Items {
		if node := &nodes.Items[i]; selector.Matches(labels.Set(node.Labels)) {
			offered := offer(r.vendors, node, sliced[node.Name], keys)
			if all.add(offered); !schedulable(node) {
				unschedulable.add(offered)
			}
		}
	}
	ratio := r.ratio(p)
	total := all.scaled(ratio)

	q.Spec = elasticquota.Spec{Min: corev1.ResourceList{}, Max: corev1.ResourceList{}}
	for _, key := range keys {
		name := corev1.ResourceName(key)
		q.Spec.Min[name], q.Spec.Max[name] = total[name], *resource.NewQuantity(elasticquota.Unlimited, resource.DecimalSI)
	}
	metav1.SetMetaDataLabel(&q.ObjectMeta, elasticquota.ProfileLabel, p.Name)
	maps.Copy(q.Labels, p.Spec.QuotaLabels)
	q.Labels[elasticquota.TreeLabel], q.Labels[elasticquota.IsRootLabel] = p.Labels[elasticquota.TreeLabel], "true"
	for key, list := range map[string]corev1.ResourceList{elasticquota.TotalKey: total, elasticquota.UnschedulableKey: unschedulable.scaled(ratio)} {
		text, _ := json.Marshal(list) // Quantities always encode.
		metav1.SetMetaDataAnnotation(&q.ObjectMeta, key, string(text))
	}
	return nil
}

func (r *reconciler) ratio(p *elasticquota.ElasticQuotaProfile) float64 {
	ratio, err := strconv.ParseFloat(p.Spec.ResourceRatio, 64)
	if err == nil && ratio > 0 && ratio <= 1 {
		return ratio
	}
	if p.Spec.ResourceRatio != "" {
		r.events.Eventf(p, nil, corev1.EventTypeWarning, "BadResourceRatio", "KeepQuota",
			"resourceRatio is %.40q, so it is taken as 1; write a number above 0 and up to 1, such as 0.9", p.Spec.ResourceRatio)
	}
	return 1
}
