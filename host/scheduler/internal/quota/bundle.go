package quota

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A bundle is shared by waiting pods that run together or not at all. Plugins see it as one waiting pod, or else two
// groups could each keep the other from a share that neither can use.
type bundle struct {
	key string
	// least is nil while the group lacks members.
	least amounts
}

// Bundle records that some waiting pods can run only once all of needed can, which are among them. With none needed
// they cannot run yet. It reports whether that is news.
func (b *Books) Bundle(ctx context.Context, key string, pods, needed []*corev1.Pod) (changed bool) {
	if !b.open.Load() {
		return false
	}
	b.awaitQuota(ctx, pods[0].Labels[elasticquota.NameLabel])
	b.mu.Lock()
	defer b.mu.Unlock()
	b.settle()
	var entries []*entry
	for _, pod := range pods {
		if e := b.current(pod); e != nil {
			entries = append(entries, e)
		}
	}
	shared := &bundle{key: key}
	if len(needed) > 0 {
		_, shared.least, _ = b.sum(needed, nil)
	}
	for _, e := range entries {
		if e.bundle == nil || e.bundle.key != key || !equal(e.bundle.least, shared.least) {
			changed = true
			b.leaveGroup(e)
			b.rebundle(e, shared)
		}
	}
	return changed
}

func (b *Books) rebundle(e *entry, to *bundle) {
	e.bundle = to
	b.recharge(e, e.account, e.describe(e.amounts, e.least))
}

func (e *entry) bundledWith(other *entry) bool {
	return e.bundle != nil && other.bundle != nil && e.bundle.key == other.bundle.key
}

// sum adds up waiting pods with cards of those costs, or else with their cheapest. head speaks for them all, and stray
// is one that has another quota.
func (b *Books) sum(pods []*corev1.Pod, costs []ledger.Cost) (head *entry, total amounts, stray *entry) {
	u := units{}
	for i, pod := range pods {
		e := b.pods[pod.UID]
		if e == nil || e.account == nil || e.placed {
			continue
		}
		if head != nil && e.account != head.account {
			stray = e
		} else if head == nil || e.nonPreemptible && !head.nonPreemptible {
			head = e
		}
		if costs == nil {
			u.add(e.least)
		} else {
			u.add(b.withCards(maps.Clone(e.requests), costs[i]))
		}
	}
	return head, u.list(), stray
}

// AdmitAll answers for waiting pods as for one, with some others gone. Without costs it supposes their cheapest cards.
func (b *Books) AdmitAll(pods []*corev1.Pod, costs []ledger.Cost, gone []*corev1.Pod) (*Standing, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open.Load() {
		return nil, nil
	}
	b.settle()
	head, total, stray := b.sum(pods, costs)
	if head == nil {
		return nil, nil
	}
	s, err := b.stand(head, []choice{{amounts: total}}, gone)
	if err == nil && stray != nil {
		s.Refusal, s.Reason = abi.Refusal_REFUSAL_LIMIT, fmt.Sprintf("it has pods in the quotas %s and %s; give them all the same label %s",
			head.account.name, stray.account.name, elasticquota.NameLabel)
	}
	return s, err
}

// RetryAt is when NextStep may have another answer, or zero.
func (s *Standing) RetryAt() time.Time {
	if s == nil {
		return time.Time{}
	}
	return s.retryAt
}

// Owed returns what is kept from the pod for other quotas.
func (s *Standing) Owed() map[string][]*corev1.Pod {
	if !s.Confined() {
		return nil
	}
	return s.kept
}

// Keep sets a waiting pod's amounts aside from its quota's other pods while it is to go to a node, or for "" no longer.
func (b *Books) Keep(pod *corev1.Pod, node string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.pods[pod.UID]; e != nil && !e.placed {
		b.nominate(e, node)
	}
}

// MayTakeAll reports whether none of a victim's companions is protected from the pod.
func (b *Books) MayTakeAll(s *Standing, purpose abi.Purpose, pods []*corev1.Pod) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		e := b.pods[pod.UID]
		switch {
		case e == nil || e.account == nil || e.leaving:
			return false
		case s == nil:
			return true
		}
		return (s.Confined() || purpose == abi.Purpose_PURPOSE_RECLAIM) && !s.mayTake(purpose, e, now)
	})
}

// ReclaimAll is Reclaim for a group. It reports whether the evictions have begun, and calls refused if one fails.
func (b *Books) ReclaimAll(ctx context.Context, s *Standing, group string, victims []*corev1.Pod, refused func()) (begun bool, note string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	staying, names := b.staying(victims)
	if b.options.Reclaim.Mode == Preview {
		const mostNames = 10
		note = fmt.Sprintf("quota %s would take back what it has lent by evicting %d pods, first [%s]",
			s.account.name, len(names), strings.Join(names[:min(len(names), mostNames)], " "))
		b.preview(s, note, len(staying))
		return false, note
	}
	s.entry.failures = 0
	b.takeBack(ctx, s, "group "+group, staying, refused)
	return true, fmt.Sprintf("taking back capacity that quota %s has lent, from %d pods", s.account.name, len(staying))
}

// whole returns a placed pod with its companions, or nil if one of them may not be evicted.
func (b *Books) whole(e *entry, now time.Time) (entries []*entry) {
	entries = []*entry{e}
	for _, pod := range b.options.Companions(e.object) {
		if other := b.pods[pod.UID]; other != nil && other != e && other.placed && !other.leaving {
			if !other.evictable(now) {
				return nil
			}
			entries = append(entries, other)
		}
	}
	return entries
}
