package quota

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// An awaited is a claim with the answer that it got. Another answer is worth an attempt.
type awaited struct {
	amounts amounts
	refusal abi.Refusal
}

// mostAwaited bounds what is asked again for one group.
const mostAwaited = 32

// Wait tells the plugin what the waiting pods of a workload could use of their quota's share, so that the rest is lent.
// With a nil admission that is nothing, as for a pod that no node could hold. The result is equal for workloads that
// wait for the same.
func (m *Manager) Wait(pods []*corev1.Pod, a *Admission) (class string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	step := amounts{}
	switch {
	case a == nil:
	case a.Refusal == abi.Refusal_REFUSAL_LIMIT && a.head.nonPreemptible: // No share would help: it must fit in the min.
	case a.Refused():
		step = m.narrow(a)
	default:
		step = a.step()
	}
	for _, pod := range pods {
		if e := m.pods[pod.UID]; e != nil && !e.placed {
			e.waitsFor = step
			m.recharge(e, e.account, e.describe(e.amounts, e.least))
		}
	}
	if a == nil || m.live == nil {
		return ""
	} else if a.account.broken != "" {
		return a.Reason
	}
	class = fmt.Sprint(encode(m.live.describe(a.head, a.choices[0].amounts)), len(a.choices))
	for _, w := range a.awaited {
		class += encode(&abi.QuotaPod{Amounts: w.amounts})
	}
	return class + encode(&abi.QuotaPod{Amounts: step})
}

// step returns what an admitted workload could use. One that waits for a counted model keeps that, and leaves the share of all
// cards to those that can use the others.
func (a *Admission) step() (step amounts) {
	for _, i := range firstOfEachKind(a.choices, func(i int) bool { return a.answers[i].Refusal != abi.Refusal_REFUSAL_LIMIT }) {
		held := a.choices[i].amounts
		if slices.ContainsFunc(held, isModel) {
			held = except(held, isAllCards)
		}
		step = smaller(step, held)
	}
	return step
}

// Watch has Outdated report when an admission ceases to hold.
func (*Manager) Watch(a *Admission) {
	if a == nil {
		return
	}
	for _, i := range firstOfEachKind(a.choices, a.admits) {
		a.awaited = append(a.awaited, awaited{amounts: a.choices[i].amounts})
	}
}

// narrow finds, for each kind of card, one resource that a refused workload lacks. Until it has that, it waits for nothing else.
// Were it to keep its quota's other resources meanwhile, two workloads could each hold the share that the other needs.
func (m *Manager) narrow(a *Admission) (step amounts) {
	var narrowed []awaited
	for _, w := range a.awaited {
		watched, lacking := m.lack(a, w)
		narrowed, step = append(narrowed, watched...), smaller(step, lacking)
	}
	a.awaited = narrowed
	return step
}

func (m *Manager) lack(a *Admission, w awaited) (watched []awaited, lacking amounts) {
	counted := only(w.amounts, func(amount *abi.Amount) bool {
		_, counted := valueOf(a.account.spec.Max, amount.Resource)
		return counted
	})
	isCards := func(amount *abi.Amount) bool { return isModel(amount) || isAllCards(amount) }
	// A floor for a model may excuse a pod from its share of all cards, or the reverse, so those are asked about together.
	var parts []amounts
	models := only(counted, isModel)
	if slices.ContainsFunc(counted, isCards) {
		parts = append(parts, only(w.amounts, isCards))
	}
	for _, amount := range except(counted, isCards) {
		parts = append(parts, amounts{amount})
	}
	if len(models) > 0 {
		parts = append(parts, models)
	}
	if len(parts) < 2 {
		return []awaited{w}, w.amounts
	}
	answer, _ := m.answers("Wake", a, nil, parts...) // A fault has been logged.
	i := slices.IndexFunc(answer.GetAdmissions(), func(part *abi.Admission) bool { return part.Refusal == w.refusal })
	if i < 0 {
		return []awaited{w}, w.amounts
	}
	watched = []awaited{{parts[i], w.refusal}}
	if i > 0 || len(models) == 0 {
		return watched, parts[i]
	}
	ofModels := answer.Admissions[len(parts)-1].Refusal
	if ofModels == w.refusal {
		return watched, models
	}
	// It turns from all cards to its model as soon as that is lacking, but not back. What it waits for decides what others may
	// borrow, so two workloads that followed both ways could wake each other for ever.
	if w.refusal == abi.Refusal_REFUSAL_SHARE {
		watched = append(watched, awaited{models, ofModels})
	}
	return watched, only(counted, isAllCards)
}

// Outdated reports for each admission whether the workload would get another answer now, or could evict a pod
// where it could not. Rather than guess which change could matter, it asks the plugin again, so none can be missed.
func (m *Manager) Outdated(admissions []*Admission) []bool {
	const batch = 64
	m.mu.Lock()
	defer m.mu.Unlock()
	outdated := make([]bool, len(admissions))
	type question struct {
		admission int
		awaited
	}
	var questions []question
	for i, a := range admissions {
		if m.live == nil || a.account.broken != "" {
			continue
		}
		for _, w := range a.awaited {
			questions, outdated[i] = append(questions, question{i, w}), a.noneBelow && a.hasPodBelow()
		}
		// Only a check of ancestors refuses a workload that may take something back.
		if a.unentitled && (!a.Refused() || m.options.Args.EnableCheckParentQuota) {
			outdated[i] = outdated[i] || m.entitled(a)
		}
	}
	for some := range slices.Chunk(questions, batch) {
		query := &abi.QuotaQuery{}
		for _, q := range some {
			claim := m.claim(m.live, admissions[q.admission], q.amounts)
			claim.Quiet, query.Claims = true, append(query.Claims, claim)
		}
		// After a fault, each workload's own attempt tells whether it is to blame.
		answer, err := m.ask("Wake", query)
		for k, q := range some {
			outdated[q.admission] = outdated[q.admission] || err != nil || answer.Admissions[k].Refusal != q.refusal
		}
	}
	return outdated
}
