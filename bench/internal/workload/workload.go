// Package workload reads profiles and traces, and turns them into nodes, quotas and pods.
package workload

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

// Limits on a profile or trace.
const (
	MaxNodes  = 100_000
	MaxPods   = 1_000_000
	MaxQuotas = 100_000

	maxNodeCards = 64
	maxCPUMilli  = 1_000_000_000
	maxMemoryMiB = 1 << 32
)

// RunForKey is the pod annotation with how long KWOK lets the pod run.
const RunForKey = "inlay.dev/run-for"

// A Workload is a cluster and the pods that arrive in it.
type Workload struct {
	Name     string
	Events   bool
	HandOver hami.HandOver
	// At most one of these is set.
	Backlog *Backlog
	Chaos   *Chaos

	Nodes []simnode.Spec
	// Quotas has each parent before its children.
	Quotas []*elasticquota.ElasticQuota
	// Pods is in the order of arrival, which is that of their names.
	Pods []Pod
	// Running are on their nodes before any scheduler starts.
	Running []Pod
	QoS     QoS
	// RepeatFor has the run times of the pods that take the place of those that end. See [Workload.Repeat].
	RepeatFor []time.Duration

	unknownModels []unknownModel
}

// A Pod has one container.
type Pod struct {
	Name                string
	CPUMilli, MemoryMiB int64

	// Vendor is nil for a pod without cards. A share has CardMemoryMiB or CardCores above 0.
	Vendor                          *hami.Vendor
	Cards, CardMemoryMiB, CardCores int64
	Models                          []string
	// Claim asks for the cards through a template of DRA's.
	Claim bool

	// Peers is nil for a pod without a rule on where its peers are.
	Peers    *Peers
	Priority int32
	// Node is set for a pod that is running at the start.
	Node string
	// RunFor is 0 for a pod that never finishes.
	RunFor time.Duration
	// Quota is "" for a pod that names none.
	Quota string
	// Group is "" for a pod that goes alone.
	Group     string
	GroupSize int64

	Labels map[string]string
	// Load is the value of LoadKey, or "".
	Load string
}

// Finishes reports whether any pod ends by itself.
func (w *Workload) Finishes() bool {
	return slices.ContainsFunc(w.Pods, func(p Pod) bool { return p.RunFor > 0 })
}

// Objects counts the nodes, pods and quotas.
func (w *Workload) Objects() int { return len(w.Nodes) + len(w.Running) + len(w.Pods) + len(w.Quotas) }

// WholeCards returns the workload for a scheduler that cannot share: nodes advertise their cards, a share asks
// for a whole one, and no pod names a model. Slices and claims stay as they are.
func (w *Workload) WholeCards() *Workload {
	whole := *w
	whole.Nodes, whole.Pods = slices.Clone(w.Nodes), slices.Clone(w.Pods)
	for i := range whole.Nodes {
		if node := &whole.Nodes[i]; !node.DRA {
			node.Slots = 1
		}
	}
	for i := range whole.Pods {
		if pod := &whole.Pods[i]; !pod.Claim {
			pod.CardMemoryMiB, pod.CardCores, pod.Models = 0, 0, nil
		}
	}
	return &whole
}

// Object returns the pod for a scheduler.
func (p Pod) Object(schedulerName string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: p.Name, Namespace: metav1.NamespaceDefault, Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{SchedulerName: schedulerName, RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false)},
	}
	requests := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(p.CPUMilli, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(p.MemoryMiB<<20, resource.BinarySI),
	}
	limits := corev1.ResourceList{}
	if v := p.Vendor; v != nil && !p.Claim {
		for name, amount := range map[corev1.ResourceName]int64{v.Count: p.Cards, v.Memory: p.CardMemoryMiB, v.Cores: p.CardCores} {
			if amount > 0 {
				limits[name] = *resource.NewQuantity(amount, resource.DecimalSI)
				requests[name] = limits[name]
			}
		}
		if len(p.Models) > 0 {
			pod.Annotations[v.UseTypeKey] = strings.Join(p.Models, ",")
		}
	}
	if pod.Labels = maps.Clone(p.Labels); p.Quota != "" {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, elasticquota.NameLabel, p.Quota)
	}
	if p.Load != "" {
		pod.Annotations[LoadKey] = p.Load
	}
	if p.Group != "" {
		pod.Annotations[podgroup.NameKey], pod.Annotations[podgroup.MinKey] = p.Group, fmt.Sprint(p.GroupSize)
	}
	if p.RunFor > 0 {
		pod.Annotations[RunForKey] = p.RunFor.String()
	}
	p.Peers.applyTo(pod)
	if p.Priority != 0 {
		pod.Spec.Priority, pod.Spec.PriorityClassName = &p.Priority, priorityClassName(p.Priority)
	}
	// No kubelet is there to end a victim.
	if p.Node != "" {
		pod.Spec.NodeName, pod.Spec.TerminationGracePeriodSeconds = p.Node, new(int64)
	}
	pod.Spec.Containers = []corev1.Container{{
		Name: "main", Image: "example.com/workload", Resources: corev1.ResourceRequirements{Requests: requests, Limits: limits},
	}}
	if p.Claim {
		p.addClaim(pod)
	}
	return pod
}

// CreateNodes creates the nodes, calling step after each, and returns them as stored.
func (w *Workload) CreateNodes(ctx context.Context, client kubernetes.Interface, step func()) ([]*corev1.Node, error) {
	nodes := make([]*corev1.Node, len(w.Nodes))
	return nodes, inParallel(ctx, len(nodes), step, func(ctx context.Context, i int) error {
		spec := w.Nodes[i]
		spec.HandOver = w.HandOver
		node, err := spec.Node(ctx)
		if err == nil {
			nodes[i], err = client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
		}
		return err
	})
}

// CreatePods creates the running pods and the others, calling step after each.
func (w *Workload) CreatePods(ctx context.Context, client kubernetes.Interface, schedulerName string, step func()) error {
	if err := w.createPriorityClasses(ctx, client); err != nil {
		return err
	}
	pods := slices.Concat(w.Running, w.Pods)
	return inParallel(ctx, len(pods), step, func(ctx context.Context, i int) error {
		_, err := client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pods[i].Object(schedulerName), metav1.CreateOptions{})
		return err
	})
}

func inParallel(parent context.Context, n int, step func(), create func(context.Context, int) error) error {
	const writers = 32
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(writers)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error {
			defer step()
			return create(ctx, i)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return parent.Err()
}

// numbered pads a number so that names sort as their numbers do.
func numbered(i, total int) string {
	return fmt.Sprintf("%0*d", len(fmt.Sprint(max(total-1, 1))), i)
}
