package quota

import (
	"container/list"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/elasticquota"
)

// An entry is one pod.
type entry struct {
	object *corev1.Pod
	pod    *ledger.Pod
	// holding is nil while the pod has no node.
	holding *ledger.Holding
	account *account
	// requests is what it asks for, apart from what its cards come to.
	requests units
	charge

	// While it has no node: what it would hold for each price, where it has been nominated, and how it waits.
	choices   []choice
	nominated string
	group     *group
	element   *list.Element
	bundle    *bundle
	reclamation

	// evicted is set from the moment it is chosen. spared is until when it is not, after a refused eviction.
	evicted bool
	spared  time.Time
}

// A charge is what an entry adds to its account.
type charge struct {
	// amounts is what a waiting pod would hold at most, since a runtime never exceeds what has been asked for.
	amounts, least                  amounts
	priority                        int32
	placed, leaving, nonPreemptible bool
	// gated is set for a waiting pod that would not run even if it had room.
	gated bool
	// step is what must be free before a pod of a bundle runs.
	step amounts
}

type choice struct {
	amounts amounts
	classes []*class
}

// SetPod records a pod, after the ledger has.
func (b *Books) SetPod(object *corev1.Pod) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open.Load() {
		b.setPod(object)
	}
}

// RemovePod is to be called before the ledger's, so that a pod woken for the room finds its quota free too.
func (b *Books) RemovePod(uid types.UID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.removePod(uid)
}

// Follow applies a reservation that the ledger has made or undone.
func (b *Books) Follow(uid types.UID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.pods[uid]; e != nil {
		b.follow(e)
	}
}

func (b *Books) removePod(uid types.UID) {
	if e := b.pods[uid]; e != nil {
		b.leaveGroup(e)
		b.nominate(e, "")
		b.recharge(e, nil, e.charge)
		delete(b.pods, uid)
	}
}

func (b *Books) ignores(pod *corev1.Pod) bool {
	gates, deleted := b.options.Gates, pod.DeletionTimestamp
	if deleted != nil && gates.IgnoreTerminatingPod && pod.DeletionGracePeriodSeconds != nil {
		if time.Since(deleted.Time) > time.Duration(*pod.DeletionGracePeriodSeconds)*time.Second {
			return true
		}
	}
	return deleted != nil && gates.ImmediateIgnoreTerminatingPod || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// setPod returns nil for a pod that is not counted.
func (b *Books) setPod(object *corev1.Pod) *entry {
	if b.ignores(object) {
		b.removePod(object.UID)
		return nil
	}
	e, holding := b.pods[object.UID], b.options.Ledger.Holding(object.UID)
	if e == nil {
		e = &entry{}
		b.pods[object.UID] = e
	}
	old := e.object
	if old == object && holding == e.holding {
		return e
	}
	e.object = object
	if to := b.accountOf(e); to != e.account && old != nil {
		b.move(e, to)
	}
	// The ledger replaces a holding whenever what the pod asks for changes.
	if holding == nil || holding != e.holding {
		e.requests = b.requestsOf(object)
		if e.holding = holding; holding == nil {
			e.pod, _ = ledger.Describe(b.options.Vendors, object) // A malformed pod never gets as far as its quota.
		}
		b.price(e)
	} else {
		b.recharge(e, e.account, e.describe(e.amounts, nil))
	}
	if node := object.Status.NominatedNodeName; holding == nil && e.held == "" && (old == nil || old.Status.NominatedNodeName != node) {
		b.nominate(e, node)
	}
	return e
}

func (b *Books) follow(e *entry) {
	if holding := b.options.Ledger.Holding(e.object.UID); holding != e.holding {
		if e.holding = holding; holding != nil {
			e.requests = b.requestsOf(holding.Pod.Object)
		}
		b.price(e)
	}
}

func (b *Books) requestsOf(pod *corev1.Pod) units {
	spec := &pod.Spec
	if len(spec.Containers) == 1 && len(spec.InitContainers)+len(spec.Overhead)+len(pod.Status.ContainerStatuses) == 0 && spec.Resources == nil {
		return unitsOf(spec.Containers[0].Resources.Requests)
	}
	return unitsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
		UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true, ExcludeOverhead: b.options.Gates.IgnorePodOverhead,
	}))
}

// price charges a pod with the cards that it has, or else with those that it could get.
func (b *Books) price(e *entry) {
	to := b.accountOf(e)
	if e.holding != nil {
		b.leaveGroup(e)
		b.nominate(e, "")
		e.pod, e.choices = e.holding.Pod, nil
		b.recharge(e, to, e.describe(b.withCards(maps.Clone(e.requests), e.holding.Cost), nil))
		return
	}
	var choices []choice
	for _, p := range b.fleet.quote(e.pod) {
		choices = append(choices, choice{b.withCards(maps.Clone(e.requests), p.cost), p.classes})
	}
	most := choices[0].amounts
	for _, c := range choices[1:] {
		most = larger(most, c.amounts)
	}
	if slices.EqualFunc(choices, e.choices, func(x, y choice) bool { return equal(x.amounts, y.amounts) }) {
		most = e.amounts // Reserve may have raised it.
	} else {
		b.retry(e)
	}
	e.choices = choices
	b.recharge(e, to, e.describe(most, choices[0].amounts))
}

func (e *entry) describe(most, least amounts) charge {
	placed := e.holding != nil
	c := charge{
		amounts: most, least: least, priority: e.pod.Priority, placed: placed, gated: len(e.object.Spec.SchedulingGates) > 0,
		leaving: placed && (e.evicted || e.object.DeletionTimestamp != nil), nonPreemptible: !elasticquota.Preemptible(e.object),
	}
	if e.bundle != nil && !placed {
		c.step, c.gated = e.bundle.least, c.gated || e.bundle.least == nil
	}
	return c
}

// move is not checked against the new quota. The admission policy keeps a pod's owner from causing one once it runs.
func (b *Books) move(e *entry, to *account) {
	b.nominate(e, "")
	b.recharge(e, to, e.charge)
	b.retry(e)
}

// recharge replaces what an entry adds, and to which account.
func (b *Books) recharge(e *entry, to *account, c charge) {
	from, old := e.account, e.charge
	if from == to && equal(old.amounts, c.amounts) && equal(old.least, c.least) && equal(old.step, c.step) && old.priority == c.priority &&
		old.placed == c.placed && old.leaving == c.leaving && old.gated == c.gated && old.nonPreemptible == c.nonPreemptible {
		return
	}
	e.account, e.charge = to, c
	if from != nil {
		delete(from.pods, e.object.UID)
		b.count(from, old, -1)
		if old.placed && (to != from || !c.placed) {
			from.eased++
			from.departures++
		}
	}
	if to != nil {
		to.pods[e.object.UID] = e
		b.count(to, c, +1)
	}
	if len(b.groups) > 0 {
		b.changed.Ring()
	}
}

func (b *Books) count(a *account, c charge, sign int) {
	if a == b.barred {
		return
	}
	for sum, counts := range [...]bool{true, c.nonPreemptible, c.placed, c.placed && c.nonPreemptible, c.leaving} {
		if counts {
			[...]*sums{&a.request, &a.nonPreemptibleRequest, &a.used, &a.nonPreemptibleUsed, &a.leaving}[sum].add(c.amounts, sign)
		}
	}
	if c.placed && !c.nonPreemptible {
		a.priorities.add(int64(c.priority), sign)
	}
	if !c.placed {
		a.waiting += sign
	}
	if c.gated {
		c.least = nil
	} else if c.step != nil {
		c.least = c.step
	}
	for _, amount := range c.least {
		t := a.smallestWaiting[amount.Resource]
		if t == nil {
			t = &tally{}
			a.smallestWaiting[amount.Resource] = t
		}
		if t.add(amount.Value, sign); len(t.counts) == 0 {
			delete(a.smallestWaiting, amount.Resource)
		}
	}
	for _, f := range b.feeds {
		f.usage[a.name] = struct{}{}
	}
	b.enqueue(a)
}
