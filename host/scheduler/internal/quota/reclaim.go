package quota

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A reclamation is how far a waiting pod has got with taking back what its quota has lent.
type reclamation struct {
	entitledAt time.Time
	// failures counts the searches in a row that found no victims. probing is set while it searches for its group.
	failures int
	probing  bool
	// held is the node that is kept for it from other quotas' pods, whatever their priority.
	held    string
	victims []types.UID
}

// A Step is what a pod without a node is to do about capacity that its quota has lent.
type Step int

// The steps.
const (
	// Nothing is owed to it.
	Nothing Step = iota
	// Hold means that it is to evict nobody for now.
	Hold
	// Search means that it is to look for victims.
	Search
)

func (b *Books) entitled(e *entry, held amounts) bool {
	victims, _ := b.choose(&abi.Eviction{Purpose: abi.Purpose_PURPOSE_RECLAIM, Claim: b.live.claim(e, held)}, nil) // A fault has been logged.
	return victims.GetEntitled()
}

// Evicting reports whether any borrower that is being evicted for a pod is still there.
func (b *Books) Evicting(uid types.UID) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.pods[uid]
	return e != nil && slices.ContainsFunc(e.victims, func(victim types.UID) bool { return b.pods[victim] != nil })
}

// NextStep also returns the reason for a Hold.
func (b *Books) NextStep(s *Standing) (Step, string) {
	options := b.options.Reclaim
	if !s.Named() || options.Mode == Off {
		return Nothing, ""
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	e, now := s.entry, time.Now()
	if policy := e.object.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever ||
		b.live == nil || e.account != s.account || s.account.spec.Unshared {
		return Nothing, ""
	}
	e.failures++
	s.retryAt = now.Add(backOff(e.failures - 1))
	// The books may have stopped counting a victim that still has its cards.
	if slices.ContainsFunc(e.victims, func(uid types.UID) bool { return b.options.Ledger.Holding(uid) != nil }) {
		return Hold, "waiting for borrowers to leave node " + e.held
	}
	if !b.entitled(e, s.choices[0].amounts) {
		e.entitledAt = time.Time{}
		return Nothing, ""
	}
	if e.entitledAt.IsZero() {
		e.entitledAt, e.failures = now, 1
	}
	if options.Mode == On && now.Sub(e.entitledAt) < options.Delay {
		s.retryAt, e.failures = e.entitledAt.Add(options.Delay), 0
		return Hold, fmt.Sprintf("lent capacity is taken back after %v", options.Delay)
	}
	if missing := 1 - b.evictions.TokensAt(now); options.Mode == On && missing > 0 {
		s.retryAt, e.failures = now.Add(time.Duration(missing/options.PerSecond*float64(time.Second))), 0
		return Hold, fmt.Sprintf("lent capacity is taken back at %g pods a second", options.PerSecond)
	}
	return Search, ""
}

// Reclaim evicts victims from a node for the pod, and reports whether it is to be nominated there. The evictions go
// on after it returns, until ctx ends.
func (b *Books) Reclaim(ctx context.Context, s *Standing, node string, victims []*corev1.Pod) (nominate bool, note string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := s.entry
	if b.pods[e.object.UID] != e {
		return false, "the pod is gone"
	}
	staying, names := b.staying(victims)
	pod, quota := e.object, s.account.name
	if b.options.Reclaim.Mode == Preview {
		note = fmt.Sprintf("quota %s would take back node %s by evicting [%s]", quota, node, strings.Join(names, " "))
		b.preview(s, note, len(staying))
		return false, note
	}
	b.nominate(e, node)
	e.held, e.victims, e.failures, b.holders[pod.UID] = node, nil, 0, e
	for _, victim := range victims {
		e.victims = append(e.victims, victim.UID)
	}
	b.takeBack(ctx, s, "pod "+pod.Namespace+"/"+pod.Name, staying, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		e.victims = nil
		b.leaveGroup(e)
		b.later(b.waker(e))
	})
	return true, fmt.Sprintf("taking back capacity that quota %s has lent, from %d pods on node %s", quota, len(staying), node)
}

// staying leaves out the victims that are going anyway.
func (b *Books) staying(victims []*corev1.Pod) (staying []*entry, names []string) {
	for _, pod := range victims {
		if victim := b.pods[pod.UID]; victim != nil && !victim.leaving {
			staying, names = append(staying, victim), append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return staying, names
}

func (b *Books) preview(s *Standing, note string, victims int) {
	pod := s.entry.object
	b.later(func() {
		b.options.Recorder.Eventf(pod, nil, corev1.EventTypeNormal, "QuotaReclaimPreview", "Reclaim", "%s", note)
	})
	b.metrics.evictions.WithLabelValues("reclaim", "previewed").Add(float64(victims))
}

// takeBack begins the evictions. If one fails it calls refused, without the lock.
func (b *Books) takeBack(ctx context.Context, s *Standing, claimant string, victims []*entry, refused func()) {
	for _, victim := range victims {
		b.evictions.Reserve()
		b.markEvicted(victim, true)
	}
	why := fmt.Sprintf("Evicted so that quota %s gets back capacity that it had lent, for %s", s.account.name, claimant)
	go func() {
		if !b.evictAll(ctx, victims, "reclaim", why) {
			refused()
		}
	}()
}
