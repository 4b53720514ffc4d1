package quota

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kubernetes/pkg/apis/scheduling"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// confined reports whether the workload may preempt only within its quota. The cluster's own pods may in any.
func (a *Admission) confined() bool {
	return a != nil && !a.critical
}

// Critical reports whether a pod is one of the cluster's own. Any namespace may use the critical priority classes, so
// where there are quotas it must be in a system namespace too.
func (m *Manager) Critical(pod *corev1.Pod) bool {
	if corev1helpers.PodPriority(pod) < scheduling.SystemCriticalPriority {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.open.Load() || m.critical(pod)
}

func (m *Manager) critical(pod *corev1.Pod) bool {
	return corev1helpers.PodPriority(pod) >= scheduling.SystemCriticalPriority && m.index.IsSystem(pod.Namespace)
}

// MayPreempt is a quick test that the workload's quota has a less important pod.
func (m *Manager) MayPreempt(a *Admission) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !a.confined() {
		return true
	}
	a.noneBelow = !a.hasPodBelow()
	return !a.noneBelow
}

func (a *Admission) hasPodBelow() bool {
	return a.account.broken == "" && len(a.account.priorities.counts) > 0 && a.account.priorities.least < int64(a.priority)
}

// Entitled reports whether the workload's quota has lent out something that it may take back.
func (m *Manager) Entitled(a *Admission) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !a.Named() || m.live == nil || a.account.spec.Unshared {
		return false
	}
	a.unentitled = !m.entitled(a)
	return !a.unentitled
}

func (m *Manager) entitled(a *Admission) bool {
	return slices.ContainsFunc(firstOfEachKind(a.choices, everyChoice), func(i int) bool {
		victims, _ := m.choose(&abi.Eviction{Purpose: abi.Purpose_PURPOSE_RECLAIM, Claim: m.claim(m.live, a, a.choices[i].amounts)}, nil) // A fault has been logged.
		return victims.GetEntitled()
	})
}

// MayTake is the host's own rule, which holds whatever a plugin says: no pod is taken that is protected or on the wrong
// side of the quota. Priorities are the caller's to compare. A revocation has no admission.
func (m *Manager) MayTake(a *Admission, purpose abi.Purpose, pod *corev1.Pod) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.pods[pod.UID]
	counted := e != nil && e.account != nil
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	switch {
	case static:
		return false
	case purpose != abi.Purpose_PURPOSE_PREEMPT:
		return counted && !e.nonPreemptible && !m.critical(pod) && (a == nil || e.account != a.account)
	case a == nil:
		return !counted
	}
	return !a.confined() || counted && !e.nonPreemptible && e.account == a.account
}

// A Want is a question about some placed pods.
type Want struct {
	Purpose abi.Purpose
	// Node is where they are, or "" if they are anywhere.
	Node string
	// Lacking lists the resources that there is too little of. Cards stands for all those of cards.
	Lacking []string
	Cards   bool
}

// Victims is given sets of pods that each go together, and shows the plugin each set as one pod. It returns the positions
// of those that may each be taken, least important first, and of those that may all be. A revocation has no admission.
func (m *Manager) Victims(a *Admission, want Want, sets [][]*corev1.Pod) (eligible, together []uint32, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if want.Purpose == abi.Purpose_PURPOSE_PREEMPT && !a.confined() {
		for i := range sets {
			eligible = append(eligible, uint32(i))
		}
		return eligible, eligible, nil
	}
	if len(sets) == 0 || m.live == nil {
		return nil, nil, nil
	}
	eviction := &abi.Eviction{Purpose: want.Purpose, Lacking: slices.Clone(want.Lacking)}
	if a != nil {
		i := m.choiceOn(a, want.Node)
		eviction.Claim, eviction.Refused = m.claim(m.live, a, a.choices[i].amounts), !a.admits(i)
		for _, amount := range a.choices[i].amounts {
			if want.Cards && m.standsForCards(amount.Resource) && !slices.Contains(eviction.Lacking, amount.Resource) {
				eviction.Lacking = append(eviction.Lacking, amount.Resource)
			}
		}
		slices.Sort(eviction.Lacking)
	}
	victims, err := m.choose(eviction, sets)
	if err != nil && m.live.ignore {
		return nil, nil, nil
	}
	return victims.GetEligible(), victims.GetChosen(), err
}

func (m *Manager) choose(eviction *abi.Eviction, sets [][]*corev1.Pod) (*abi.Victims, error) {
	for _, pods := range sets {
		first := m.pods[pods[0].UID]
		candidate := m.live.describe(first, first.amounts)
		if len(pods) > 1 {
			total := units{}
			for _, pod := range pods {
				e := m.pods[pod.UID]
				total.add(e.amounts)
				candidate.Priority = max(candidate.Priority, e.priority)
			}
			candidate.Amounts = total.list()
		}
		eviction.Candidates = append(eviction.Candidates, candidate)
	}
	answer, err := m.ask("Victims", &abi.QuotaQuery{Eviction: eviction})
	return answer.GetVictims(), err
}

func (m *Manager) standsForCards(resource string) bool {
	name := corev1.ResourceName(resource)
	for _, vendor := range m.options.Vendors {
		if name == vendor.Count || name == vendor.Memory || name == vendor.Cores || slices.Contains(vendor.Koordinator, name) {
			return true
		}
	}
	return name == elasticquota.GPUMilli || elasticquota.IsModelKey(name)
}

// RevokeInterval is how often Overdue is to be called, or 0 for never.
func (m *Manager) RevokeInterval() time.Duration {
	const shortest = 10 * time.Millisecond
	if args := &m.options.Args; args.MonitorAllQuotas && args.EnableRuntimeQuota {
		return max(args.RevokePodInterval.Duration, shortest)
	}
	return 0
}

// Overdue returns the quotas that have been over their runtime for too long.
func (m *Manager) Overdue() (names []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.open.Load() || m.report() != nil {
		return nil
	}
	now := m.options.Clock.Now()
	for _, name := range slices.Sorted(maps.Keys(m.accounts)) {
		switch a := m.accounts[name]; {
		case !a.status.GetOver() || a.name == elasticquota.System || a.broken != "":
			a.overSince = time.Time{}
		case a.overSince.IsZero():
			a.overSince = now
		case now.Sub(a.overSince) >= m.options.Args.DelayEvictTime.Duration:
			names = append(names, name)
		}
	}
	return names
}

// Placed returns a quota's pods that have a node.
func (m *Manager) Placed(quota string) (pods []*corev1.Pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if a := m.accounts[quota]; a != nil {
		for _, e := range a.pods {
			if e.placed {
				pods = append(pods, e.object)
			}
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(string(a.UID), string(b.UID)) })
	return pods
}
