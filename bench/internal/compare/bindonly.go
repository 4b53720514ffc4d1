package compare

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
)

// bindAll is the ceiling for Inlay's job. It plans every Binding first, cards and all, and then makes nothing but
// those calls.
func bindAll(ctx context.Context, client kubernetes.Interface, events events.EventRecorder) error {
	pods, plan, err := planAll(ctx, client)
	if err != nil {
		return err
	}
	const writers = 32
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i, binding := range plan {
		group.Go(func() error {
			defer events.Eventf(&pods[i], nil, corev1.EventTypeNormal, "Scheduled", "Binding", "Assigned to %s", binding.Target.Name)
			return client.CoreV1().Pods(pods[i].Namespace).Bind(groupCtx, binding, metav1.CreateOptions{})
		})
	}
	if err := group.Wait(); ctx.Err() == nil && err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func planAll(ctx context.Context, client kubernetes.Interface) ([]corev1.Pod, []*corev1.Binding, error) {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	pods, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	plan, err := planFirstFit(nodes.Items, pods.Items)
	return pods.Items, plan, err
}

// checkFit refuses a workload that bindAll could not plan, before any other contestant has spent minutes on it.
func checkFit(ctx context.Context, w *workload.Workload) error {
	if w.UsesDRA() {
		return errors.New("it sends only Bindings, which allocate no claim; leave it out, or take a profile without DRA")
	}
	if len(w.Running) > 0 || slices.ContainsFunc(w.Pods, func(p workload.Pod) bool { return p.Peers != nil && p.Peers.Required }) {
		return errors.New("it plans for an empty cluster, and knows no required rules; leave it out, or take another profile")
	}
	client := memapi.New()
	_, err := w.CreateNodes(ctx, client, func() {})
	if err = cmp.Or(err, w.CreatePods(ctx, client, BindOnly, func() {})); err == nil {
		_, _, err = planAll(ctx, client)
	}
	return err
}

// A room is what a node has left. Every share gets an idle card.
type room struct {
	cpu, memory, pods int64
	idle              map[*hami.Vendor][]hami.Card
}

// planFirstFit looks for each pod's node from where the last pod went.
func planFirstFit(nodes []corev1.Node, pods []corev1.Pod) (plan []*corev1.Binding, err error) {
	vendors, rooms := hami.DefaultVendors(), make([]room, len(nodes))
	for i := range nodes {
		has := nodes[i].Status.Allocatable
		rooms[i] = room{has.Cpu().MilliValue(), has.Memory().Value(), has.Pods().Value(), map[*hami.Vendor][]hami.Card{}}
		for _, vendor := range vendors {
			if value := nodes[i].Annotations[vendor.RegisterKey]; value != "" {
				if rooms[i].idle[vendor], err = hami.DecodeCards(value); err != nil {
					return nil, err
				}
			}
		}
	}
	at := 0
	for p := range pods {
		pod := &pods[p]
		requests, err := vendors.Requests(pod)
		if err != nil {
			return nil, err
		}
		allocation, fits := rooms[at].take(pod, requests)
		for tried := 1; !fits; tried++ {
			if tried == len(nodes) {
				return nil, errors.New("it needs all pods to fit at once, with a whole card for each share; these do not")
			}
			at = (at + 1) % len(nodes)
			allocation, fits = rooms[at].take(pod, requests)
		}
		annotations := decision(nodes, at).Annotation()
		maps.Copy(annotations, allocation.Annotations(pod, requests, nodes[at].Name, time.Now()))
		plan = append(plan, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID, Annotations: annotations},
			Target:     corev1.ObjectReference{Kind: "Node", Name: nodes[at].Name},
		})
	}
	return plan, nil
}

// decision has the form and size of Inlay's, which names the node and two runners-up.
func decision(nodes []corev1.Node, at int) *explanation.Decision {
	d := &explanation.Decision{Version: explanation.DecisionVersion, Plugins: []explanation.Weighted{{Name: "device", Weight: 1}}}
	for i := range min(3, len(nodes)) {
		d.Nodes = append(d.Nodes, explanation.Scores{Node: nodes[(at+i)%len(nodes)].Name, Scores: []float32{50}})
	}
	return d
}

// take relies on a workload's pods having one container with at most one request, and its nodes one kind of card.
func (r *room) take(pod *corev1.Pod, requests []hami.Request) (allocation hami.Allocation, fits bool) {
	wants := pod.Spec.Containers[0].Resources.Requests
	cpu, memory := wants.Cpu().MilliValue(), wants.Memory().Value()
	if r.pods == 0 || r.cpu < cpu || r.memory < memory || slices.ContainsFunc(requests, func(request hami.Request) bool {
		idle := r.idle[request.From]
		return len(idle) < int(request.Count) || !request.AllowsModel(idle[0].Type) || int64(idle[0].MemoryMiB) < request.MemoryMib
	}) {
		return nil, false
	}
	r.cpu, r.memory, r.pods = r.cpu-cpu, r.memory-memory, r.pods-1
	for _, request := range requests {
		var shares []hami.Share
		for _, card := range r.idle[request.From][:request.Count] {
			shares = append(shares, request.ShareOf(request.From.Describe(card)))
		}
		allocation, r.idle[request.From] = append(allocation, shares), r.idle[request.From][request.Count:]
	}
	return allocation, true
}
