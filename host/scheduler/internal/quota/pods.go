package quota

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/compact"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// An entry is one pod.
type entry struct {
	object *corev1.Pod
	pod    *ledger.Pod
	// placedPod is nil while the pod has no node.
	placedPod *ledger.PlacedPod
	account   *account
	// requests is what it asks for, apart from what its cards come to. Other entries may have the same map.
	requests units
	charge

	// choices holds what it would hold for each price, while it has no node.
	choices []choice
	// waitsFor, unless nil, takes the place of its least in what its quota must have free before it runs.
	waitsFor amounts
	// evicted is set from the moment it is chosen.
	evicted bool
}

// A charge is what an entry adds to its account.
type charge struct {
	// amounts is what a waiting pod would hold at most, since a runtime never exceeds what has been asked for.
	amounts, least                  amounts
	priority                        int32
	placed, leaving, nonPreemptible bool
	// step is the part of its quota's share that a waiting pod could use at once. A share too small for any is lent.
	step amounts
}

// SetPod records a pod, after the ledger has.
func (m *Manager) SetPod(object *corev1.Pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open.Load() {
		m.setPod(object)
	}
}

// RemovePod forgets a pod.
func (m *Manager) RemovePod(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.removePod(uid)
}

// Follow applies a reservation that the ledger has made or undone.
func (m *Manager) Follow(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.pods[uid]; e != nil {
		m.reserved.Add(1)
		m.follow(e)
	}
}

// Restate prices a waiting pod again, after a change to its claims or to the devices that could serve it.
func (m *Manager) Restate(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.pods[uid]; e != nil && e.placedPod == nil {
		e.pod, _ = m.options.Ledger.Describe(e.object) // A malformed pod never gets as far as its quota.
		m.price(e)
	}
}

func (m *Manager) removePod(uid types.UID) {
	if e := m.pods[uid]; e != nil {
		m.recharge(e, nil, e.charge)
		delete(m.pods, uid)
	}
}

func (m *Manager) ignores(pod *corev1.Pod) bool {
	gates, deleted := m.options.Gates, pod.DeletionTimestamp
	if deleted != nil && gates.IgnoreTerminatingPod && pod.DeletionGracePeriodSeconds != nil {
		if m.options.Clock.Since(deleted.Time) > time.Duration(*pod.DeletionGracePeriodSeconds)*time.Second {
			return true
		}
	}
	return deleted != nil && gates.ImmediateIgnoreTerminatingPod || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// setPod returns nil for a pod that is not counted.
func (m *Manager) setPod(object *corev1.Pod) {
	if m.ignores(object) {
		m.removePod(object.UID)
		return
	}
	e, holding := m.pods[object.UID], m.options.Ledger.PlacedPod(object.UID)
	if e == nil {
		e = &entry{}
		m.pods[object.UID] = e
	}
	if e.object == object && holding == e.placedPod {
		return
	}
	e.object = object
	// The ledger replaces its record whenever what the pod asks for changes.
	if holding == nil || holding != e.placedPod {
		e.requests = m.requestsOf(object)
		e.placedPod = holding
		if holding == nil {
			e.pod, _ = m.options.Ledger.Describe(object) // A malformed pod never gets as far as its quota.
		}
		m.price(e)
	} else {
		m.recharge(e, m.accountOf(e), e.describe(e.amounts, nil))
	}
}

func (m *Manager) follow(e *entry) {
	if holding := m.options.Ledger.PlacedPod(e.object.UID); holding != e.placedPod {
		e.placedPod = holding
		if holding != nil {
			e.requests = m.requestsOf(holding.Pod.Object())
		} else if len(e.pod.Claims) > 0 {
			e.pod, _ = m.options.Ledger.Describe(e.object) // It has been placed once.
		}
		m.price(e)
	}
}

func (m *Manager) requestsOf(pod *corev1.Pod) units {
	spec := &pod.Spec
	if len(spec.Containers) == 1 && len(spec.InitContainers)+len(spec.Overhead)+len(pod.Status.ContainerStatuses) == 0 && spec.Resources == nil {
		list := spec.Containers[0].Resources.Requests
		return m.requests.Share(compact.AppendKey(nil, list), func() units { return unitsOf(list) })
	}
	return unitsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
		UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true, ExcludeOverhead: m.options.Gates.IgnorePodOverhead,
	}))
}

// price charges a pod with the cards that it has, or else with those that it could get.
func (m *Manager) price(e *entry) {
	to := m.accountOf(e)
	if e.placedPod != nil {
		e.pod, e.choices, e.waitsFor = e.placedPod.Pod, nil, nil
		m.recharge(e, to, e.describe(m.share(m.withCards(maps.Clone(e.requests), e.placedPod.Cost)), nil))
		return
	}
	var choices []choice
	for _, p := range m.usable(e.pod, m.fleet.quote(e.pod)) {
		held := m.share(m.withCards(maps.Clone(e.requests), p.cost))
		choices = append(choices, choice{amounts: held, classes: p.classes, kind: m.fleet.keys.kind(p.cost.Models...)})
	}
	most := choices[0].amounts
	for _, c := range choices[1:] {
		most = larger(most, c.amounts)
	}
	if slices.EqualFunc(choices, e.choices, func(x, y choice) bool { return equal(x.amounts, y.amounts) }) {
		most = e.amounts // Reserve may have raised it.
	}
	e.choices = choices
	m.recharge(e, to, e.describe(most, choices[0].amounts))
}

func (m *Manager) share(list amounts) amounts {
	key := make([]byte, 0, 256)
	for _, a := range list {
		key = compact.AppendValues(key, a.Resource, a.Value)
	}
	return m.held.Share(key, func() amounts { return list })
}

func (e *entry) describe(most, least amounts) charge {
	placed := e.placedPod != nil
	c := charge{
		amounts: most, least: least, step: least, priority: e.pod.Priority, placed: placed,
		leaving: placed && (e.evicted || e.object.DeletionTimestamp != nil), nonPreemptible: !elasticquota.Preemptible(e.object),
	}
	if len(e.object.Spec.SchedulingGates) > 0 {
		c.step = nil
	} else if e.waitsFor != nil {
		c.step = e.waitsFor
	}
	return c
}

// SetLeaving counts a placed pod as terminating from when it is chosen for eviction, or no longer.
func (m *Manager) SetLeaving(uid types.UID, chosen bool) (was bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.pods[uid]; e != nil && e.placed {
		was, e.evicted = e.evicted, chosen
		m.recharge(e, e.account, e.describe(e.amounts, nil))
	}
	return was
}

// recharge replaces what an entry adds, and to which account. A move is not checked against the new quota: the
// admission policy keeps a pod's owner from causing one once it runs.
func (m *Manager) recharge(e *entry, to *account, c charge) {
	from, old := e.account, e.charge
	if from == to && equal(old.amounts, c.amounts) && equal(old.least, c.least) && equal(old.step, c.step) && old.priority == c.priority &&
		old.placed == c.placed && old.leaving == c.leaving && old.nonPreemptible == c.nonPreemptible {
		return
	}
	e.account, e.charge = to, c
	if from != nil {
		delete(from.pods, e.object.UID)
		m.count(from, old, -1)
	}
	if to != nil {
		to.pods[e.object.UID] = e
		m.count(to, c, +1)
	}
}

func (m *Manager) count(a *account, c charge, sign int) {
	if a == m.barred {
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
	for _, amount := range c.step {
		t := a.smallestWaiting[amount.Resource]
		if t == nil {
			t = &tally{}
			a.smallestWaiting[amount.Resource] = t
		}
		t.add(amount.Value, sign)
		if len(t.counts) == 0 {
			delete(a.smallestWaiting, amount.Resource)
		}
	}
	for _, f := range m.feeds {
		f.usage[a.name] = struct{}{}
	}
	m.version++
	m.enqueue(a)
}
