package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
)

const (
	stateKey fwk.StateKey = Name
	// repeatKey is present when the pod has had an attempt before, and so has been counted into the mix.
	repeatKey fwk.StateKey = Name + "/repeat"
)

const reasonNominated = "NodeKeptForPreemptor"

// A cycle is the plugin's cycle state. The framework clones it for each what-if.
type cycle struct {
	*attempt
	edits []edit
}

// An edit supposes that a pod is on a node, or that it is not.
type edit struct {
	node    string
	pod     *corev1.Pod
	present bool
}

func (c *cycle) Clone() fwk.StateData {
	return &cycle{attempt: c.attempt, edits: slices.Clone(c.edits)}
}

func cycleOf(state fwk.CycleState) (*cycle, error) {
	data, err := state.Read(stateKey)
	if err != nil {
		return nil, err
	}
	return data.(*cycle), nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return p }

// AddPod supposes a nominated pod on the node, or takes back a RemovePod.
func (*Plugin) AddPod(_ context.Context, state fwk.CycleState, _ *corev1.Pod, pod fwk.PodInfo, node fwk.NodeInfo) *fwk.Status {
	return record(state, edit{node.Node().Name, pod.GetPod(), true})
}

// RemovePod supposes a pod gone from the node.
func (*Plugin) RemovePod(_ context.Context, state fwk.CycleState, _ *corev1.Pod, pod fwk.PodInfo, node fwk.NodeInfo) *fwk.Status {
	return record(state, edit{node.Node().Name, pod.GetPod(), false})
}

func record(state fwk.CycleState, e edit) *fwk.Status {
	c, err := cycleOf(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	undone := slices.IndexFunc(c.edits, func(old edit) bool { return old.pod.UID == e.pod.UID && old.node == e.node && old.present != e.present })
	if undone >= 0 {
		c.edits = slices.Delete(c.edits, undone, undone+1)
	} else {
		c.edits = append(c.edits, e)
	}
	return nil
}

// gone returns the pods that are supposed gone.
func (c *cycle) gone() (pods []*corev1.Pod) {
	for _, e := range c.edits {
		if !e.present {
			pods = append(pods, e.pod)
		}
	}
	return pods
}

// withNominated returns a what-if with the node's nominated pods of at least that priority.
func (p *Plugin) withNominated(c *cycle, name string, priority int32) *cycle {
	view := &cycle{attempt: c.attempt}
	for _, nominated := range p.Nominator.NominatedPodsForNode(name) {
		if other := nominated.GetPod(); other.UID != c.pod.Object.UID && corev1helpers.PodPriority(other) >= priority {
			view.edits = append(view.edits, edit{node: name, pod: other, present: true})
		}
	}
	return view
}

// suppose returns a node with the cycle's edits applied, or why the pod cannot go there.
func (p *Plugin) suppose(c *cycle, name string) (node *ledger.Node, refusal string) {
	if node = p.Ranker.Node(name); node == nil {
		return nil, rank.ReasonUnknownNode
	}
	if c.role.Nodes != nil && !c.role.Nodes.Has(name) {
		return nil, reasonOutside
	}
	// Upstream keeps a node only from less important pods. A borrower that matters more would take it straight back.
	edits := slices.Clip(c.edits)
	for _, pod := range c.role.Owed[name] {
		edits = append(edits, edit{node: name, pod: pod, present: true})
	}
	kept := c.role.Kept[name]
	if len(edits)+len(kept) == 0 {
		return node, ""
	}
	node = node.Without(func(pod *ledger.Pod) bool {
		return slices.ContainsFunc(c.edits, func(e edit) bool { return !e.present && e.pod.UID == pod.Object.UID })
	})
	if len(kept) > 0 {
		fitted := node.MayFit(c.pod)
		if node = node.With(slices.Concat(node.Pods, kept)); fitted && !node.MayFit(c.pod) {
			return nil, reasonKept
		}
	}
	for _, e := range edits {
		if !e.present || e.node != name || slices.ContainsFunc(node.Pods, func(pod *ledger.Pod) bool { return pod.Object.UID == e.pod.UID }) {
			continue
		}
		nominated, placed := p.hold(e.pod, node)
		// Until its victims show as terminating, nobody knows which cards it will get.
		if !placed && len(c.pod.Requests) > 0 {
			return nil, reasonNominated
		}
		node = node.With(append(slices.Clip(node.Pods), nominated))
	}
	if len(edits) > len(c.edits) && !node.MayFit(c.pod) {
		return nil, reasonNominated
	}
	return node, ""
}

// hold gives a nominated pod the cards that it will get: free ones, or else those that leaving pods will free.
func (p *Plugin) hold(object *corev1.Pod, node *ledger.Node) (held *ledger.Pod, placed bool) {
	pod, err := ledger.Describe(p.Vendors, object)
	if err != nil {
		return pod, true
	}
	query := rank.NewQuery(pod, nil)
	assignment, err := p.Ranker.Assign(query, node)
	if err == nil && assignment.Reason != "" {
		assignment, err = p.Ranker.Assign(query, node.Without(func(pod *ledger.Pod) bool { return pod.Object.DeletionTimestamp != nil }))
	}
	if err != nil || assignment.Reason != "" {
		return pod, false
	}
	return assignment.Pod, true
}
