package framework

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

const (
	stateKey      fwk.StateKey = Name
	reasonOutside              = "node(s) were outside the group's topology"
	reasonShunned              = "node(s) were kept for a pod with anti-affinity to it"
)

// Where narrows the search for a node.
type Where struct {
	// Nodes, unless nil, holds those that the pod may go to. Skip, unless nil, leaves out more.
	Nodes sets.Set[string]
	Skip  func(*ledger.Node) bool
	// First is tried before the others. With Only no other is, and nothing is ranked.
	First string
	Only  bool
	// Quiet saves working out the reasons for a refusal.
	Quiet bool
}

// An Attempt is one search for one pod's node.
type Attempt struct {
	Where
	Pod   *ledger.Pod
	Query *rank.Query
	// Pinned, unless "", is the only node that has its claims' cards.
	Pinned string
	// Pending holds the claims that upstream's plugin has allocated for it in Assume.
	Pending []*resourcev1.ResourceClaim
	// Kept returns the pods for which a node is kept from this one, and the reason to give if they are in its way.
	Kept func(node string) (pods []*ledger.Pod, reason string)
	// Refuse returns why the pod's quota has no room for it on a node, or "".
	Refuse func(node string) string
	// Open returns a node without the cards of the models in which its quota has none.
	Open func(*ledger.Node) *ledger.Node

	profile *profile
	state   *framework.CycleState
	ranking rank.Ranking
	// filtered holds the nodes that are known to have failed a filter.
	filtered sets.Set[string]
	// refusals counts the nodes by reason, once none in the ranking has passed.
	refusals map[string]int
	// shunned is set once a node has been refused for reasonShunned, by filters that may run in parallel.
	shunned  atomic.Bool
	assumed  *corev1.Pod
	upstream *UpstreamAttempt
}

// Clone implements fwk.StateData.
func (a *Attempt) Clone() fwk.StateData { return a }

func attemptIn(state fwk.CycleState) *Attempt {
	data, _ := state.Read(stateKey) // It is absent until PreFilter in upstream's cycle.
	a, _ := data.(*Attempt)
	return a
}

// A Refusal is why a pod has no node.
type Refusal struct {
	Pod    *ledger.Pod
	Reason string
	// Plugins are upstream's that had a part in it. Vetoed is set if a Wasm plugin that follows placed pods had.
	Plugins sets.Set[string]
	Vetoed  bool

	attempt *Attempt
	failure *framework.FitError
	// nodes holds the nodes that Wasm plugins refused, by reason, if events are wanted.
	nodes map[string][]string
}

// Refusal returns a refusal by some of upstream's plugins, or by none.
func (a *Attempt) Refusal(reason string, plugins ...string) *Refusal {
	return &Refusal{Pod: a.Pod, Reason: reason, Plugins: sets.New(plugins...), attempt: a}
}

// Reasons returns each that some node gave.
func (r *Refusal) Reasons() []string {
	reasons := sets.KeySet(r.attempt.refusals)
	if r.failure != nil && len(reasons) == 0 {
		r.failure.Diagnosis.NodeToStatus.ForEachExplicitNode(func(_ string, status *fwk.Status) { reasons.Insert(status.Reasons()...) })
	}
	return reasons.UnsortedList()
}

// plain are the filters whose answers change only when a node does, or room on it is freed.
var plain = sets.New(Name, names.NodeResourcesFit, names.NodeAffinity, names.TaintToleration, names.NodeUnschedulable, names.NodeName)

// Plain reports whether only a lack of room, or the nodes' own labels and taints, stood in the way.
func (r *Refusal) Plain() bool { return plain.IsSuperset(r.Plugins) && !r.Vetoed }

// Outright reports whether a filter refused the pod before any node was looked at, as for a volume that does not exist.
func (r *Refusal) Outright() bool {
	return !plain.IsSuperset(r.Plugins) && (r.failure == nil || r.failure.Diagnosis.NodeToStatus.Len() == 0)
}

// begin readies the filters for an attempt.
func (f *Framework) begin(a *Attempt) (err error) {
	a.profile, f.current = f.profiles[a.Pod.Object().Spec.SchedulerName], a
	a.restart()
	if !a.Only {
		a.ranking, err = f.Ranker.Rank(a.Query)
	}
	return err
}

func (a *Attempt) restart() {
	a.state, a.filtered = framework.NewCycleState(), nil
	a.state.Write(stateKey, a)
}

// refresh brings the snapshot, which upstream's plugins read, up to date.
func (f *Framework) refresh(ctx context.Context) error {
	return f.upstream.Cache.UpdateSnapshot(klog.FromContext(ctx), f.snapshot)
}

// search tries the index first. Upstream has the last word on a pod that it finds no node for, and gives the reasons.
func (f *Framework) search(ctx context.Context, a *Attempt) (string, error) {
	pod := a.Pod.Object()
	needsScores := !a.Only && (!f.ShortCut.Has(pod.Spec.SchedulerName) || a.Pod.Ordered)
	if !needsScores {
		// Upstream words what is malformed.
		if rules, malformed := f.index.Read(pod, &a.profile.Profile); malformed == nil {
			node, certain := f.quickly(ctx, a, rules)
			if node != "" {
				return node, nil
			}
			needsScores = !a.Only && !certain && rules.Weighs()
			a.restart()
		}
	}
	if err := f.refresh(ctx); err != nil {
		return "", err
	}
	if needsScores {
		return f.longWay(ctx, a)
	}
	return f.downTheRanking(ctx, a)
}

// Choose finds a pod a node among the ranker's.
func (f *Framework) Choose(ctx context.Context, a *Attempt) (node string, refusal *Refusal, err error) {
	if err = f.begin(a); err != nil {
		return "", nil, err
	}
	node, err = f.search(ctx, a)
	var failure *framework.FitError
	switch {
	case errors.Is(err, scheduler.ErrNoNodesAvailable):
		return "", a.Refusal(err.Error()), nil
	case !errors.As(err, &failure):
		return node, nil, err
	}
	refusal = &Refusal{Pod: a.Pod, Plugins: failure.Diagnosis.UnschedulablePlugins.Union(failure.Diagnosis.PendingPlugins), attempt: a, failure: failure}
	if a.shunned.Load() {
		refusal.Plugins.Insert(names.InterPodAffinity)
	}
	if !a.Quiet && !a.Only {
		_, reasons, _ := strings.Cut(failure.Error(), ": ")
		refusal.Reason, refusal.Vetoed = strings.TrimSuffix(reasons, "."), a.ranking.Vetoed()
		if f.Events.wanted(a.Pod) {
			refusal.nodes = a.ranking.Refused()
		}
	}
	return "", refusal, nil
}

// longWay is upstream's filtering and scoring of a sample of nodes, where the plugins' sum is one score among others.
func (f *Framework) longWay(ctx context.Context, a *Attempt) (string, error) {
	pod := *a.Pod.Object()
	pod.Status.NominatedNodeName = a.First
	result, err := f.upstream.SchedulePod(ctx, a.profile, a.state, &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: &pod}})
	return result.SuggestedHost, err
}

// AfterRefusal runs upstream's post-filters, which free the claims that tie a pod to a node where it does not fit.
func (*Framework) AfterRefusal(ctx context.Context, r *Refusal) {
	if a := r.attempt; r.failure != nil && r.Plugins.Has(ClaimsName) && len(a.Pod.Others) > 0 {
		a.profile.RunPostFilterPlugins(ctx, a.state, a.Pod.Object(), r.failure.Diagnosis.NodeToStatus)
	}
}

// View returns a node as the pod is to see it, with the room that is kept from it taken.
func (a *Attempt) View(node *ledger.Node) *ledger.Node { return a.withKept(a.Open(node)) }

func (a *Attempt) withKept(node *ledger.Node) *ledger.Node {
	if kept, _ := a.Kept(node.Object.Name); len(kept) > 0 {
		return node.With(slices.Concat(node.Pods, kept))
	}
	return node
}

func (f *Framework) judge(a *Attempt, name string) (rank.Verdict, error) {
	node := f.Ranker.Node(name)
	switch {
	case node == nil:
		return rank.Verdict{Reason: rank.ReasonUnknownNode}, nil
	case a.Nodes != nil && !a.Nodes.Has(name) || a.Skip != nil && a.Skip(node):
		return rank.Verdict{Reason: reasonOutside}, nil
	case a.Pinned != "" && a.Pinned != name:
		return rank.Verdict{Reason: reasonElsewhere}, nil
	}
	node = a.Open(node)
	view := a.withKept(node)
	if view != node && (node.MayFit(a.Pod) && !view.MayFit(a.Pod) || joinsKept(a.Pod, view)) {
		_, reason := a.Kept(name)
		return rank.Verdict{Reason: reason}, nil
	}
	// Upstream's filter skips a pod that no placed pod shuns, and so would let it take the place of one that waits.
	for _, kept := range view.Pods[len(node.Pods):] {
		if f.index.Shuns(kept.Object(), a.Pod.Object(), node.Object) {
			a.shunned.Store(true)
			return rank.Verdict{Reason: reasonShunned}, nil
		}
	}
	verdict, err := f.Ranker.Judge(a.Query, view)
	if err != nil || verdict.Reason != "" {
		return verdict, err
	}
	if refusal := a.Refuse(name); refusal != "" {
		return rank.Verdict{Reason: refusal, Refuser: "quota"}, nil
	}
	return verdict, nil
}

// joinsKept reports whether a pod has a claim on a card that must be vacated for the room that is kept. It would take no more of
// the card, but the claim would outlast the pods that are waited for.
func joinsKept(pod *ledger.Pod, view *ledger.Node) bool {
	return len(pod.Claims) > 0 && slices.ContainsFunc(view.CardsOf(pod), func(i int) bool {
		card := view.Cards[i]
		return card.UsedMemoryMib > card.MemoryMib || card.UsedCores > card.Cores || card.UsedSlots > card.Slots
	})
}

// Decision returns the scores behind the choice of a node. It and Decided must come before the next search.
func (a *Attempt) Decision(node string) *explanation.Decision {
	const runnersUp = 2
	return a.ranking.Top(node, runnersUp, a.filtered.Has)
}

// Decided tells the plugins in shadow mode where the pod goes, or "" for nowhere.
func (a *Attempt) Decided(node string, cards []uint32) { a.ranking.Decided(node, cards) }

// Decided tells the plugins in shadow mode that the pod goes nowhere.
func (r *Refusal) Decided() { r.attempt.Decided("", nil) }

func (a *Attempt) filter(node string) {
	if a.filtered == nil {
		a.filtered = sets.New[string]()
	}
	a.filtered.Insert(node)
}

// Admits returns a quick test of a node's labels and taints. It errs only by saying yes.
func (f *Framework) Admits(pod *corev1.Pod) func(*corev1.Node) bool {
	filters, admits := f.profiles[pod.Spec.SchedulerName].Filters, ledger.Admits(pod)
	byLabels, byTaints := filters.Has(names.NodeAffinity), filters.Has(names.TaintToleration)
	return func(node *corev1.Node) bool {
		matches, tolerated := admits(node)
		return (matches || !byLabels) && (tolerated || !byTaints)
	}
}

// Fingerprint is equal for pods of one namespace that every filter treats alike. With plain, that need hold only as long
// as the refusals are Plain.
func (f *Framework) Fingerprint(pod *corev1.Pod, plain bool) string {
	spec := &pod.Spec
	seen := corev1.Pod{Spec: corev1.PodSpec{
		SchedulerName: spec.SchedulerName, Priority: spec.Priority, PreemptionPolicy: spec.PreemptionPolicy, NodeSelector: spec.NodeSelector,
		Affinity: spec.Affinity, Tolerations: spec.Tolerations, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		Overhead: spec.Overhead, Resources: spec.Resources, HostNetwork: spec.HostNetwork,
	}}
	for _, list := range [][]corev1.Container{spec.InitContainers, {{}}, spec.Containers} {
		for i := range list {
			c := &list[i]
			seen.Spec.Containers = append(seen.Spec.Containers, corev1.Container{Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy})
		}
	}
	own := len(spec.ResourceClaims)+len(f.upstream.Extenders) > 0
	for _, volume := range spec.Volumes {
		own = own || volume.Ephemeral != nil
		if volume.Projected == nil {
			seen.Spec.Volumes = append(seen.Spec.Volumes, volume)
		}
	}
	if own {
		seen.UID = pod.UID
	}
	if !plain || Interacts(pod) {
		seen.Labels = pod.Labels
	}
	encoded, _ := seen.Marshal() // It has no field that can fail to encode.
	return string(encoded)
}

// Interacts reports whether a pod's place may depend on others' by more than the room that they take on its node.
func Interacts(pod *corev1.Pod) bool {
	spec := &pod.Spec
	return len(TopologyKeys(pod))+len(spec.ResourceClaims) > 0 || hasVolumes(pod)
}

// IsSoft reports whether a constraint is only a preference.
func IsSoft(c corev1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == corev1.ScheduleAnyway
}

// TopologyKeys returns the node labels by which a pod must be near other pods, or away from them.
func TopologyKeys(pod *corev1.Pod) (keys []string) {
	for _, term := range slices.Concat(fwk.GetPodAffinityTerms(pod.Spec.Affinity), fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) {
		keys = append(keys, term.TopologyKey)
	}
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if !IsSoft(constraint) {
			keys = append(keys, constraint.TopologyKey)
		}
	}
	return keys
}
