package quota

import (
	"container/list"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// batchGroups bounds how long the scheduling loop can be kept from the books.
	batchGroups = 64
	// Rounds take at most about a tenth of a core, but are never further apart than longestRest.
	shortestRest, longestRest = 10 * time.Millisecond, 500 * time.Millisecond
	// probeInterval is the time that one pod of a group has to try evicting others before the next one may.
	probeInterval = 250 * time.Millisecond
)

// A group is the waiting pods that look the same to the plugin. Rather than guess which change could matter to
// them, the books ask the plugin again, so whatever lets one in wakes it.
type group struct {
	key     string
	account *account
	members list.List
	// awaited is what was refused, and refusal how. Without a refusal the group lacks only a node.
	awaited amounts
	refusal abi.Refusal
	// These are as of the group's last attempt.
	eased, revision uint64
	retryAt         time.Time
	failures        int
}

func (g *group) head() *entry { return g.members.Front().Value.(*entry) }

// Wait ends an attempt that failed, once the pod is back in the queue.
func (b *Books) Wait(s *Standing, nominating *fwk.NominatingInfo) {
	if s == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	e := s.entry
	if b.pods[e.object.UID] != e || e.placed || b.live == nil {
		return
	}
	if b.leaveGroup(e); nominating.Mode() == fwk.ModeOverride {
		b.nominate(e, nominating.NominatedNodeName)
	}
	if e.account != s.account || e.account.broken != "" && b.revision != s.revision {
		b.later(b.waker(e))
		return
	}
	if s.Reason == "" && s.retryAt.IsZero() {
		return
	}
	key := fmt.Sprint(s.Reason != "", encode(b.live.describe(e, s.awaited)), encode(&abi.QuotaPod{Amounts: e.least}))
	if e.nominated != "" {
		key = string(e.object.UID)
	}
	g := b.groups[key]
	if g == nil {
		g = &group{key: key, account: e.account}
		b.groups[key] = g
	}
	if g.retryAt.IsZero() || e.probing {
		g.retryAt = s.retryAt
	}
	g.awaited, g.refusal, g.eased, g.revision, g.failures = s.awaited, s.awaitedRefusal, s.eased, s.revision, max(g.failures, e.failures)
	e.group, e.element, e.probing = g, g.members.PushBack(e), false
	b.changed.Ring()
}

// Unkeep ends an attempt that failed without a Standing. No node is kept for a pod that lacks more than room.
func (b *Books) Unkeep(uid types.UID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.holders[uid]; e != nil {
		b.nominate(e, "")
	}
}

func (b *Books) leaveGroup(e *entry) {
	if g := e.group; g != nil {
		if g.members.Remove(e.element); g.members.Len() == 0 {
			delete(b.groups, g.key)
		}
		e.group, e.element = nil, nil
	}
}

func (b *Books) waker(e *entry) func() {
	pod := e.object
	return func() { b.options.Wake(pod) }
}

// retry wakes a pod if it waits for its quota.
func (b *Books) retry(e *entry) {
	if e.group != nil {
		b.leaveGroup(e)
		b.later(b.waker(e))
	}
}

// nominate records where a waiting pod is to go. That ends the keeping of any other node for it.
func (b *Books) nominate(e *entry, node string) {
	if held := e.held; held != "" && held != node {
		e.held, e.victims = "", nil
		delete(b.holders, e.object.UID)
		b.later(func() { b.options.NodeFreed(held) })
	}
	if e.account == nil || e.nominated == node {
		return
	}
	if e.nominated, e.account.nominated[e.object.UID] = node, e; node == "" {
		delete(e.account.nominated, e.object.UID)
	}
	b.changed.Ring()
}

// wake reconsiders the waiting pods after each change, until ctx ends.
func (b *Books) wake(ctx context.Context) {
	for ctx.Err() == nil {
		started := time.Now()
		b.mu.Lock()
		b.settle()
		groups := slices.Collect(maps.Values(b.groups))
		b.mu.Unlock()
		b.runErrands()
		var timed bool
		for batch := range slices.Chunk(groups, batchGroups) {
			timed = b.reconsider(batch) || timed
			b.runErrands()
		}
		time.Sleep(min(max(9*time.Since(started), shortestRest), longestRest))
		var due <-chan time.Time
		if timed {
			due = time.After(probeInterval)
		}
		for waiting := true; waiting; {
			select {
			case <-ctx.Done():
				return
			case <-b.changed:
				waiting = false
			case <-due:
				waiting, due = !b.anyDue(), time.After(probeInterval)
			}
		}
	}
}

func (b *Books) anyDue() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	for _, g := range b.groups {
		if g.due(now) {
			return true
		}
	}
	return false
}

func (g *group) due(now time.Time) bool { return !g.retryAt.IsZero() && !now.Before(g.retryAt) }

func (b *Books) runErrands() {
	b.mu.Lock()
	errands := b.errands
	b.errands = nil
	b.mu.Unlock()
	for _, errand := range errands {
		errand()
	}
}

// reconsider reports whether any of the groups waits for a time.
func (b *Books) reconsider(groups []*group) (timed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.settle()
	if b.live == nil {
		return false
	}
	groups = slices.DeleteFunc(groups, func(g *group) bool { return g.members.Len() == 0 || g.account.broken != "" })
	var refused []*group
	query := &abi.QuotaQuery{}
	for _, g := range groups {
		if g.refusal != abi.Refusal_REFUSAL_NONE {
			refused, query.Claims = append(refused, g), append(query.Claims, b.claimAfter(g, 0))
		}
	}
	if len(refused) > 0 {
		answer, err := b.ask("Wake", query)
		for i, g := range refused {
			switch {
			case err != nil || answer.Admissions[i].Refusal == abi.Refusal_REFUSAL_NONE:
				// After a fault, each pod's own attempt tells whether it is to blame.
				for range b.room(g, err == nil) {
					b.retry(g.head())
				}
			case answer.Admissions[i].Refusal != g.refusal:
				// One pod is enough to tell an autoscaler that a node would help now. None may if it would not.
				for g.refusal = answer.Admissions[i].Refusal; g.members.Len() > 0; {
					if b.retry(g.head()); g.refusal == abi.Refusal_REFUSAL_SHARE {
						break
					}
				}
			}
		}
	}
	now := time.Now()
	for _, g := range groups {
		if g.members.Len() > 0 {
			b.probe(g, now)
			timed = timed || !g.retryAt.IsZero()
		}
	}
	return timed
}

// claimAfter asks for a group's pod with so many of the others running.
func (b *Books) claimAfter(g *group, others int) *abi.Claim {
	claim := b.live.claim(g.head(), g.awaited)
	if claim.Quiet = true; others > 0 {
		claim.With = append(claim.With, b.live.describe(g.head(), times(g.awaited, int64(others))))
	}
	return claim
}

// room returns how many of a group to wake, to within a half. Their attempts lead to another round.
func (b *Books) room(g *group, admitted bool) (pods int) {
	query := &abi.QuotaQuery{}
	for n := 2; admitted && n <= g.members.Len(); n *= 2 {
		query.Claims = append(query.Claims, b.claimAfter(g, n-1))
	}
	if pods = 1; len(query.Claims) == 0 {
		return pods
	}
	answer, _ := b.ask("Wake", query) // A fault has been logged.
	for _, admission := range answer.GetAdmissions() {
		if admission.Refusal != abi.Refusal_REFUSAL_NONE {
			break
		}
		pods *= 2
	}
	return pods
}

// probe wakes one of a group if it may now get in by evicting others.
func (b *Books) probe(g *group, now time.Time) {
	e, a := g.head(), g.account
	eased := g.eased != a.eased || g.revision != b.revision
	if !eased && !g.due(now) {
		return
	}
	g.eased, g.revision = a.eased, b.revision
	if g.refusal != abi.Refusal_REFUSAL_NONE && eased && a.hasPodBelow(e.priority) {
		b.retry(e)
		return
	}
	if g.retryAt.IsZero() {
		return
	}
	if g.failures++; e.held == "" && !b.entitled(e, e.least) {
		g.retryAt = now.Add(backOff(g.failures))
		return
	}
	e.probing, e.failures = true, g.failures-1
	g.retryAt, g.failures = now.Add(probeInterval), 0
	b.retry(e)
}

func (a *account) hasPodBelow(priority int32) bool {
	return len(a.priorities.counts) > 0 && a.priorities.least < int64(priority)
}

// backOff spaces out the searches for victims that find none, each of which is a pass over every node.
func backOff(failures int) time.Duration { return time.Second << min(failures, 6) }
