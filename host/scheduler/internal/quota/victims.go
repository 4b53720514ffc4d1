package quota

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// criticalPriority and above belong to the cluster's own pods, which no quota holds back or gives up.
const criticalPriority = 2_000_000_000

// Confined reports whether the pod may preempt only within its quota.
func (s *Standing) Confined() bool { return s != nil && s.priority < criticalPriority }

// Uncounted returns those of some pods that a pod without a quota may preempt.
func (b *Books) Uncounted(pods []*corev1.Pod) []*corev1.Pod {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		e := b.pods[pod.UID]
		return e != nil && e.account != nil
	})
}

// MayPreempt is a quick test that the pod's quota has a less important pod.
func (b *Books) MayPreempt(s *Standing) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !s.Confined() || s.account.broken == "" && s.account.hasPodBelow(s.entry.priority)
}

// Outdated reports whether the pod was refused over pods that have gone since, or had unknown to the books.
func (b *Books) Outdated(s *Standing) bool {
	if s == nil || s.Reason == "" {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range s.account.pods {
		if e.placed {
			if cached, err := b.options.Pods.Pods(e.object.Namespace).Get(e.object.Name); err != nil || cached.UID != e.object.UID {
				return true
			}
		}
	}
	return s.departures != s.account.departures
}

// A Want is a question about the pods of one node.
type Want struct {
	Purpose abi.Purpose
	Node    string
	// Lacking lists the resources that the node has too little of. Cards stands for all those of cards.
	Lacking []string
	Cards   bool
}

// Victims returns, least important first, those of some pods that may each be taken, and those of them that may
// all be. Whatever the plugin says, it takes no pod that is protected or on the wrong side of the quota.
func (b *Books) Victims(s *Standing, want Want, pods []*corev1.Pod) (eligible, chosen []*corev1.Pod, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e, now := s.entry, time.Now()
	var candidates []*entry
	for _, pod := range pods {
		victim := b.pods[pod.UID]
		switch {
		case want.Purpose == abi.Purpose_PURPOSE_RECLAIM && (pod.DeletionTimestamp != nil || victim != nil && victim.leaving):
			eligible = append(eligible, pod)
		case victim == nil || !victim.placed || victim.account == nil:
		case s.mayTake(want.Purpose, victim, now):
			candidates = append(candidates, victim)
		}
	}
	chosen = slices.Clone(eligible)
	if len(candidates) == 0 || b.live == nil || e.account != s.account {
		return eligible, chosen, nil
	}
	i := b.choiceOn(s, want.Node)
	eviction := &abi.Eviction{
		Purpose: want.Purpose, Claim: b.live.claim(e, s.choices[i].amounts), Lacking: slices.Clone(want.Lacking),
		Refused: s.admissions[i].Refusal != abi.Refusal_REFUSAL_NONE,
	}
	for _, a := range s.choices[i].amounts {
		if want.Cards && b.standsForCards(a.Resource) && !slices.Contains(eviction.Lacking, a.Resource) {
			eviction.Lacking = append(eviction.Lacking, a.Resource)
		}
	}
	slices.Sort(eviction.Lacking)
	victims, err := b.choose(eviction, candidates)
	if err != nil && b.live.ignore {
		return nil, nil, nil
	}
	for _, i := range victims.GetEligible() {
		eligible = append(eligible, candidates[i].object)
	}
	for _, i := range victims.GetChosen() {
		chosen = append(chosen, candidates[i].object)
	}
	return eligible, chosen, err
}

func (s *Standing) mayTake(purpose abi.Purpose, victim *entry, now time.Time) bool {
	if purpose == abi.Purpose_PURPOSE_RECLAIM {
		return victim.account != s.account && victim.evictable(now)
	}
	return !victim.nonPreemptible && victim.account == s.account && victim.priority < s.entry.priority
}

// evictable is for the evictions that quotas cause by themselves.
func (e *entry) evictable(now time.Time) bool {
	_, static := e.object.Annotations[corev1.MirrorPodAnnotationKey]
	return e.placed && !e.leaving && !e.nonPreemptible && !static && e.priority < criticalPriority && !now.Before(e.spared)
}

func (b *Books) choose(eviction *abi.Eviction, candidates []*entry) (*abi.Victims, error) {
	for _, e := range candidates {
		eviction.Candidates = append(eviction.Candidates, b.live.describe(e, e.amounts))
	}
	answer, err := b.ask("Victims", &abi.QuotaQuery{Eviction: eviction})
	return answer.GetVictims(), err
}

func (b *Books) standsForCards(resource string) bool {
	name := corev1.ResourceName(resource)
	for _, vendor := range b.options.Vendors {
		if name == vendor.Count || name == vendor.Memory || name == vendor.Cores {
			return true
		}
	}
	return name == elasticquota.GPUMilli
}
