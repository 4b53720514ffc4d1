package quota

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/advice"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Advise words a refusal from the host's own figures, so that it holds for any plugin.
func (m *Manager) Advise(a *Admission) advice.Advice {
	m.mu.Lock()
	defer m.mu.Unlock()
	own := a.account
	switch {
	case own == m.barred:
		return advice.Advice{Cause: "It may not use the quota that it names", Remedy: "change its label " + elasticquota.NameLabel}
	case own.broken != "":
		return advice.Advice{Cause: "Quota " + own.name + " is not part of a valid tree", Remedy: "inlayctl quota shows what to mend"}
	case a.Refusal != abi.Refusal_REFUSAL_LIMIT:
		return advice.Advice{Cause: "Quota " + own.name + " would go over its present share of the cluster", Remedy: "wait for pods to end, or have its min raised"}
	}
	// With several ways to get its cards, waiting may help as long as one of them is within the max.
	var never advice.Advice
	for _, refused := range a.awaited {
		used := own.used.list()
		for _, wanted := range refused.amounts {
			most, limited := valueOf(own.spec.GetMax(), wanted.Resource)
			if held, _ := valueOf(used, wanted.Resource); !limited || plus(held, wanted.Value) <= most {
				continue
			}
			if wanted.Value <= most {
				return advice.Advice{
					Cause:  fmt.Sprintf("Quota %s would go over its max of %s", own.name, words(wanted.Resource, most)),
					Remedy: "wait for its pods to end, or have the max raised",
				}
			}
			never = advice.Advice{
				Cause:  fmt.Sprintf("It needs %s, but the max of quota %s is %s", words(wanted.Resource, wanted.Value), own.name, words(wanted.Resource, most)),
				Remedy: "ask for less, or have the max raised",
			}
			break
		}
	}
	switch {
	case never.Cause != "":
		return never
	case a.head.nonPreemptible:
		return advice.Advice{Cause: "Quota " + own.name + " has no room for another pod that may not be preempted", Remedy: "let it be preempted, or have the quota raised"}
	}
	return advice.Advice{Cause: "Quota " + own.name + ", or one above it, would go over a limit", Remedy: "wait for pods to end, or have the limit raised"}
}

func words(resource string, units int64) string {
	name := corev1.ResourceName(resource)
	amount := elasticquota.Amount(name, elasticquota.Quantity(name, units))
	switch {
	case name == elasticquota.GPUMilli:
		return amount
	case elasticquota.IsModelKey(name):
		return amount + " of " + resource[len(elasticquota.GPUMilli)+len("."):]
	}
	return amount + " of " + resource
}
