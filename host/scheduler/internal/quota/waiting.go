package quota

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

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
		m.narrow(a)
		step = a.awaited
	default:
		step = a.choices[0].amounts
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
	return fmt.Sprint(encode(m.live.describe(a.head, a.choices[0].amounts)), len(a.choices), encode(&abi.QuotaPod{Amounts: a.awaited}))
}

// Watch has Outdated report when an admission that holds on every node ceases to.
func (*Manager) Watch(a *Admission) {
	if a != nil && a.awaited == nil {
		a.awaited = a.choices[0].amounts
	}
}

// narrow finds one resource that a refused workload lacks. Until it has that, it waits for nothing else. Were it to keep
// its quota's other resources meanwhile, two workloads could each hold the share that the other needs.
func (m *Manager) narrow(a *Admission) {
	var single []amounts
	for _, amount := range a.awaited {
		if _, counted := valueOf(a.account.spec.Max, amount.Resource); !counted {
			continue
		} else if amount.Resource == string(elasticquota.GPUMilli) {
			single = slices.Insert(single, 0, amounts{amount})
		} else {
			single = append(single, amounts{amount})
		}
	}
	if len(single) < 2 {
		return
	}
	answers, _ := m.answers("Wake", a, nil, single...) // A fault has been logged.
	if i := slices.IndexFunc(answers, func(answer *abi.Admission) bool { return answer.Refusal == a.awaitedRefusal }); i >= 0 {
		a.awaited = single[i]
	}
}

// Outdated reports for each admission whether the workload would get another answer now, or could evict a pod
// where it could not. Rather than guess which change could matter, it asks the plugin again, so none can be missed.
func (m *Manager) Outdated(admissions []*Admission) []bool {
	const batch = 64
	m.mu.Lock()
	defer m.mu.Unlock()
	outdated := make([]bool, len(admissions))
	var refused []int
	for i, a := range admissions {
		if m.live == nil || a.account.broken != "" {
			continue
		}
		if a.awaited != nil {
			refused, outdated[i] = append(refused, i), a.noneBelow && a.hasPodBelow()
		}
		// Only a check of ancestors refuses a workload that may take something back.
		if a.unentitled && (!a.Refused() || m.options.Args.EnableCheckParentQuota) {
			outdated[i] = outdated[i] || m.entitled(a)
		}
	}
	for positions := range slices.Chunk(refused, batch) {
		query := &abi.QuotaQuery{}
		for _, i := range positions {
			claim := m.claim(m.live, admissions[i], admissions[i].awaited)
			claim.Quiet, query.Claims = true, append(query.Claims, claim)
		}
		// After a fault, each workload's own attempt tells whether it is to blame.
		answer, err := m.ask("Wake", query)
		for k, i := range positions {
			outdated[i] = outdated[i] || err != nil || answer.Admissions[k].Refusal != admissions[i].awaitedRefusal
		}
	}
	return outdated
}
