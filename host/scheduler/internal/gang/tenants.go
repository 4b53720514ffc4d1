package gang

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

const (
	// overstay is how long past its grace period a pod is still expected to go.
	overstay = time.Minute
	// longestSearch bounds how long the scheduling loop looks for pods to spare.
	longestSearch = 5 * time.Second
)

// A tenant is a pod that is in a group's way.
type tenant struct {
	pod     *corev1.Pod
	node    string
	leaving bool
}

// A unit is tenants that go or stay together.
type unit []tenant

func objects(tenants []tenant) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(tenants))
	for i, t := range tenants {
		pods[i] = t.pod
	}
	return pods
}

// tenants returns the placed pods but the group's own. Those that have gone since the planner was made are leaving.
func (p *planner) tenants(now time.Time) (leaving []unit, staying []tenant) {
	seen := sets.New[types.UID]()
	note := func(pod *corev1.Pod, node string) {
		if seen.Has(pod.UID) {
			return
		}
		seen.Insert(pod.UID)
		latest := p.cached(pod)
		switch k, _ := p.keyOf(pod); {
		case latest == nil || latest.DeletionTimestamp != nil && now.Sub(latest.DeletionTimestamp.Time) < overstay:
			leaving = append(leaving, unit{{pod, node, true}})
		case latest.DeletionTimestamp == nil && k != p.group.key:
			staying = append(staying, tenant{latest, node, false})
		}
	}
	for _, node := range p.Ranker.Nodes() {
		for _, pod := range node.Pods {
			note(pod.Object, node.Object.Name)
		}
		if info, err := p.snapshot.Get(node.Object.Name); err == nil {
			for _, pod := range info.GetPods() {
				note(pod.GetPod(), node.Object.Name)
			}
		}
	}
	return leaving, staying
}

// suppose takes pods off the planner's nodes until restore is called.
func (p *planner) suppose(logger klog.Logger, gone []tenant) (restore func() error, err error) {
	if len(gone) == 0 {
		return func() error { return nil }, nil
	}
	if err := p.snapshot.StartMutations(); err != nil {
		return nil, err
	}
	uids, before, after := sets.New[types.UID](), map[string]*ledger.Node{}, map[string]*ledger.Node{}
	for _, t := range gone {
		uids.Insert(t.pod.UID)
		_ = p.snapshot.RemovePod(logger, t.pod, t.node) // It fails only for a pod that is not there.
		if node := p.Ranker.Node(t.node); node != nil {
			before[t.node] = node
		}
	}
	for name, node := range before {
		after[name] = node.Without(func(pod *ledger.Pod) bool { return uids.Has(pod.Object.UID) })
	}
	p.Ranker.Sync(after)
	return func() error {
		p.Ranker.Sync(before)
		return p.snapshot.EndMutations()
	}, nil
}

// fewest returns a plan and the units that must go for it, preferring those that come first. It returns no plan if
// the group would not fit even without all of them.
func (p *planner) fewest(ctx context.Context, units []unit) (best *plan, gone []unit, err error) {
	fits := func(units []unit) bool {
		var found *plan
		if err == nil {
			found, _, err = p.try(ctx, slices.Concat(units...))
		}
		if found != nil && err == nil {
			best = found
		}
		return found != nil && err == nil
	}
	if len(units) == 0 || !fits(units) {
		return nil, nil, err
	}
	// The shortest run of units that will do is found by doubling and then halving.
	tooFew, enough := 0, len(units)
	for tooFew+1 < enough {
		if n := min(2*tooFew+1, (tooFew+enough)/2); fits(units[:n]) {
			enough = n
		} else {
			tooFew = n
		}
	}
	units, p.hints = units[:enough], best.hints()
	deadline := time.Now().Add(longestSearch)
	// Adding up tells which of them are in the plan's way, unless it is for a reason such as a port or an affinity.
	if gone = spare(units, p.fitsBeside(best)); !fits(gone) {
		gone = spare(units, func(gone, _ []unit) bool { return time.Now().Before(deadline) && fits(gone) })
		if time.Now().After(deadline) {
			return nil, nil, err
		}
	}
	if err != nil {
		return nil, nil, err
	}
	return best, gone, nil
}

// spare puts back as many units as it can, the last first, and returns the rest. fits is given those that would still
// go, and those being put back.
func spare(units []unit, fits func(gone, back []unit) bool) (gone []unit) {
	var putBack func(from, to int)
	putBack = func(from, to int) {
		switch {
		case fits(slices.Concat(units[:from], gone), units[from:to]):
		case to-from == 1:
			gone = slices.Insert(gone, 0, units[from])
		default:
			putBack((from+to)/2, to)
			putBack(from, (from+to)/2)
		}
	}
	putBack(0, len(units))
	return gone
}

// fitsBeside returns a test that a plan's cards, CPU and memory stay free, and its quota has room.
func (p *planner) fitsBeside(plan *plan) func(gone, back []unit) bool {
	seats := map[string][]seat{}
	for _, seat := range plan.seats {
		seats[seat.node] = append(seats[seat.node], seat)
	}
	refusal, _ := p.admit(plan, nil) // A fault shows when the result is tried.
	return func(gone, back []unit) bool {
		tenants, uids, checked := slices.Concat(gone...), sets.New[types.UID](), sets.New[string]()
		for _, t := range tenants {
			uids.Insert(t.pod.UID)
		}
		for _, t := range slices.Concat(back...) {
			if seats[t.node] == nil || checked.Has(t.node) {
				continue
			}
			checked.Insert(t.node)
			if !holds(p.Ranker.Node(t.node).Without(func(pod *ledger.Pod) bool { return uids.Has(pod.Object.UID) }), seats[t.node]) {
				return false
			}
		}
		if refusal == nil {
			return true
		}
		still, err := p.admit(plan, tenants)
		return still == nil && err == nil
	}
}

func holds(node *ledger.Node, seats []seat) bool {
	for _, seat := range seats {
		if _, taken := node.Allocate(seat.pod, seat.positions); !node.MayFit(seat.pod) || taken != nil && seat.pod.Allocation.NamesCards() {
			return false
		}
		node = node.With(append(slices.Clip(node.Pods), seat.pod))
	}
	return true
}
