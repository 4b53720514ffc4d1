package quota

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Request asks whether a workload's waiting pods may all run. Plugins see it as one pod.
type Request struct {
	Pods []*corev1.Pod
	// Costs has that of each pod's cards. Without it they are supposed to get the cheapest.
	Costs []ledger.Cost
	// Sharers are those of the pods whose claims others among them pay for.
	Sharers sets.Set[types.UID]
	// Reserved returns the room that is kept from the workload in its quota.
	Reserved func() []reservation.Room
	// Without are placed pods to suppose gone.
	Without []*corev1.Pod
}

// An Admission is a quota's answer, for one attempt. It is nil for a workload that no quota counts.
type Admission struct {
	// Refusal holds on every node. Reason is also set if only some nodes' cards would come to too much.
	Refusal abi.Refusal
	Reason  string

	head     *entry
	priority int32
	critical bool
	account  *account
	reserved func() []reservation.Room
	without  []*corev1.Pod
	// A single pod has an answer for each price that its cards could have. ranks may be empty.
	choices []choice
	answers []*abi.Admission
	ranks   []uint32
	// awaited holds the least that was refused of each kind of card.
	awaited []awaited
	// unentitled is set if the plugin has said that the quota has nothing to take back for the workload.
	unentitled bool
	// noneBelow is set if the quota has been found to have no less important pod.
	noneBelow bool
}

// Refused reports whether the quota has no room for the workload on any node.
func (a *Admission) Refused() bool { return a != nil && a.Refusal != abi.Refusal_REFUSAL_NONE }

// Limits reports whether the quota refuses the workload on at least some nodes.
func (a *Admission) Limits() bool { return a != nil && a.Reason != "" }

// Named reports whether the workload has a quota other than the default one.
func (a *Admission) Named() bool { return a != nil && a.account.name != elasticquota.Default }

// QuotaOf returns the name of the quota that counts a pod, or "".
func (m *Manager) QuotaOf(pod *corev1.Pod) string {
	if !m.open.Load() {
		return ""
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle()
	return m.index.Of(pod)
}

// Admit answers a request.
func (m *Manager) Admit(r Request) (*Admission, error) {
	if !m.open.Load() {
		return nil, nil
	}
	defer m.metrics.observe("PreFilter", time.Now())
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.admit(r)
}

// Decided puts a request that has had its real answer to the plugins in shadow mode.
func (m *Manager) Decided(a *Admission) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if a != nil && len(m.feeds) > 1 && a.account.broken == "" {
		m.offerToShadows(a)
	}
}

func (m *Manager) admit(r Request) (a *Admission, err error) {
	m.settle()
	var stray *entry
	var members []*entry
	total := units{}
	for i, pod := range r.Pods {
		e := m.pods[pod.UID]
		switch {
		case e == nil || e.account == nil || e.placed:
			continue
		case a == nil:
			a = &Admission{head: e, priority: e.priority, account: e.account, reserved: r.Reserved, without: r.Without, choices: e.choices, critical: true}
		case e.account != a.account:
			stray = e
		case e.nonPreemptible:
			a.head = e
		}
		a.priority, a.critical = min(a.priority, e.priority), a.critical && m.critical(pod)
		if r.Costs != nil {
			total.add(m.raise(e, r.Costs[i]))
		} else if r.Sharers.Has(pod.UID) {
			members = append(members, &entry{pod: &ledger.Pod{}, choices: []choice{{amounts: maps.Clone(e.requests).positive()}}})
		} else if len(r.Pods) > 1 {
			members = append(members, e)
		}
	}
	if a == nil {
		return nil, nil
	}
	if r.Costs != nil {
		a.choices = []choice{{amounts: total.list()}}
	} else if len(r.Pods) > 1 {
		a.choices = groupChoices(members)
	}
	if stray != nil {
		reason := fmt.Sprintf("it has pods in the quotas %s and %s; give them all the same label %s", a.account.name, stray.account.name, elasticquota.NameLabel)
		a.note(limit(reason, len(a.choices)))
	} else if err := m.answer(a); err != nil {
		return nil, err
	}
	return a, nil
}

// answer puts an admission's choices to the plugin.
func (m *Manager) answer(a *Admission) error {
	// Only the plugin can rank several kinds of card.
	if m.waived(a.account) && len(firstOfEachKind(a.choices, everyChoice)) == 1 {
		a.note(admitted(len(a.choices)))
		return nil
	}
	held := make([]amounts, len(a.choices))
	for i, c := range a.choices {
		held[i] = c.amounts
	}
	answer, err := m.answers("Admit", a, a.without, held...)
	if err != nil {
		return err
	}
	a.note(answer)
	if answer.Unbounded && a.Reason == "" {
		a.account.waiver = m.waiver()
	}
	return nil
}

// A waiver is a plugin's word that a quota admits everything. It holds for one instance, and until any quota's settings change.
type waiver struct{ revision, life uint64 }

func (m *Manager) waiver() waiver {
	if m.live == nil || len(m.live.quotas)+len(m.live.removed) > 0 {
		return waiver{}
	}
	return waiver{m.revision, m.live.plugin.Life()}
}

func (m *Manager) waived(a *account) bool { return a.waiver != (waiver{}) && a.waiver == m.waiver() }

func admitted(times int) *abi.Answer {
	return &abi.Answer{Admissions: slices.Repeat([]*abi.Admission{{}}, times)}
}

func (a *Admission) note(answer *abi.Answer) {
	a.answers, a.ranks, a.Refusal = answer.Admissions, answer.ClaimRanks, abi.Refusal_REFUSAL_LIMIT
	for _, answer := range a.answers {
		a.Refusal = min(a.Refusal, answer.Refusal)
	}
	for _, i := range firstOfEachKind(a.choices, func(i int) bool { return !a.admits(i) }) {
		a.awaited = append(a.awaited, awaited{a.choices[i].amounts, a.answers[i].Refusal})
		if a.Reason == "" {
			a.Reason = a.answers[i].Reason
		}
	}
}

// raise returns what a waiting pod comes to with some cards, and has it demand at least that. Cards can come to more
// than was foreseen on a node with several sizes of them, or when an init container gets a card of its own.
func (m *Manager) raise(e *entry, cost ledger.Cost) amounts {
	held := m.withCards(maps.Clone(e.requests), cost)
	if !within(held, e.amounts) {
		m.recharge(e, e.account, e.describe(larger(e.amounts, held), e.least))
	}
	return held
}

func within(held, bounds amounts) bool {
	return !slices.ContainsFunc(held, func(a *abi.Amount) bool {
		most, _ := valueOf(bounds, a.Resource)
		return a.Value > most
	})
}

func limit(reason string, times int) *abi.Answer {
	return &abi.Answer{Admissions: slices.Repeat([]*abi.Admission{{Refusal: abi.Refusal_REFUSAL_LIMIT, Reason: reason}}, times)}
}

// answers has one for each of the amounts that the workload might hold.
func (m *Manager) answers(operation string, a *Admission, without []*corev1.Pod, held ...amounts) (*abi.Answer, error) {
	const pause = 5 * time.Second
	f := m.live
	switch {
	case f == nil:
		return nil, errStopping
	case a.account == m.barred:
		return limit(fmt.Sprint("Invalid quota: ", m.index.CheckPod(a.head.object)), len(held)), nil
	case a.account.broken != "":
		return limit("Invalid quota: "+a.account.broken, len(held)), nil
	}
	var gone []*abi.QuotaPod
	for _, pod := range without {
		if other := m.pods[pod.UID]; other != nil && other.placed && other.account != nil {
			gone = append(gone, f.describe(other, other.amounts))
		}
	}
	query := &abi.QuotaQuery{}
	for _, amounts := range held {
		claim := m.claim(f, a, amounts)
		claim.Without, claim.Quiet, query.Claims = gone, operation == "Wake", append(query.Claims, claim)
	}
	var err error
	if len(f.trips) > 0 {
		maps.DeleteFunc(f.trips, func(_ string, t trip) bool { return m.options.Clock.Since(t.at) > pause })
		err = f.trips[encode(query.Claims[0].Pod)].cause
	}
	if err == nil {
		var answer *abi.Answer
		if answer, err = m.ask(operation, query); err == nil {
			return answer, nil
		}
		f.trips[encode(query.Claims[0].Pod)] = trip{err, m.options.Clock.Now()}
	}
	if f.ignore {
		return admitted(len(held)), nil
	}
	return nil, err
}

func encode(pod *abi.QuotaPod) string {
	encoded, _ := pod.MarshalVT() // It has no field that can fail to encode.
	return string(encoded)
}

// Covers reports whether a single pod's admission holds for the cards that it got, so that it need not ask again.
func (m *Manager) Covers(a *Admission, node string, cost ledger.Cost) bool {
	if a == nil {
		return true
	}
	defer m.metrics.observe("Reserve", time.Now())
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.choiceOn(a, node)
	return a.admits(i) && a.choices[i].kind == m.fleet.keys.kind(cost.Models...) && within(m.withCards(maps.Clone(a.head.requests), cost), a.choices[i].amounts)
}

// Simulate is Admit for a pod that need not exist, and returns its quota's figures too. It leaves no trace.
func (m *Manager) Simulate(r Request) (*Admission, *Summary, error) {
	if !m.open.Load() {
		return nil, nil, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle()
	if pod := r.Pods[0]; m.pods[pod.UID] == nil {
		m.setPod(pod)
		defer func() {
			m.removePod(pod.UID)
			_ = m.report() // A fault has been logged.
		}()
	}
	a, err := m.admit(r)
	if a == nil || m.accounts[a.account.name] == nil || m.report() != nil {
		return a, nil, err
	}
	return a, a.account.summary(false), nil
}
