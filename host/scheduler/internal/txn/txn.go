// Package txn is the scheduler's one what-if. A transaction places and evicts pods on trial, over cards, claims, volumes,
// quota and upstream's filters together, and keeps an undo log. It ends in a start, in a reservation, or in nothing.
//
// The ledger is not touched before Commit, so nothing outside the loop sees a trial.
package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/utils/clock"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/bind"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/claims"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/evict"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/group"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/resquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Cluster is all that a transaction reads and changes. It belongs to the loop, and has one transaction at a time.
type Cluster struct {
	Clock          clock.PassiveClock
	Vendors        hami.Vendors
	Ledger         *ledger.Ledger
	Claims         *claims.Store
	Ranker         *rank.Ranker
	Framework      *framework.Framework
	ResourceQuotas *resquota.Checker
	Quotas         *quota.Manager
	Reservations   *reservation.Table
	Groups         *group.Groups
	Evictor        *evict.Evictor
	Budgets        policylisters.PodDisruptionBudgetLister
	// Latest has each pod.
	Latest map[types.UID]*corev1.Pod

	// surveys are by the kind of preemptor, and none is older than surveyed.
	surveys  map[string]survey
	surveyed time.Time
}

// A Workload is pods that are placed together or not at all.
type Workload struct {
	reservation.Owner
	Pods []*corev1.Pod
	// Group is nil for a pod that is in none.
	Group *group.Group
}

// A Member is one of a workload's pods.
type Member struct {
	*ledger.Pod
	Query *rank.Query
	other *Member
}

// A Placement is a member on its node.
type Placement struct {
	reservation.Room
	Attempt  *framework.Attempt
	Decision *explanation.Decision
	// Writes is filled in by Commit.
	Writes    []bind.Claim
	member    *Member
	shown     *ledger.Node
	positions []uint32
	// hide ends the placement's preview.
	hide func()
}

// A Txn must end with Commit, Reserve or Abort. After an error it refuses everything, and Abort returns the error.
type Txn struct {
	*Cluster
	Workload
	ctx     context.Context
	Members []*Member
	// sharers are the members with a claim that an earlier one asks for too.
	sharers sets.Set[types.UID]
	// Admission is the quota's answer on the members' cheapest cards, with nobody gone.
	Admission *quota.Admission
	// limits is the admission whose refusals of some nodes apply.
	limits *quota.Admission
	// Budgeted is set if a ResourceQuota rules out some cards.
	Budgeted bool

	Placements []*Placement
	victims    []*corev1.Pod
	evicted    map[types.UID]bool
	undo       []func()
	// changed holds the nodes that the ranker has yet to be shown.
	changed map[string]*ledger.Node
	places  int
	err     error
}

// Begin fills in the workload's quota, and whether it is critical.
func (c *Cluster) Begin(ctx context.Context, w Workload) *Txn {
	c.Ranker.Sync(c.Ledger.Changes())
	w.Quota, w.Critical = c.Quotas.QuotaOf(w.Pods[0]), !slices.ContainsFunc(w.Pods, func(pod *corev1.Pod) bool { return !c.Quotas.Critical(pod) })
	return &Txn{Cluster: c, Workload: w, ctx: ctx, changed: map[string]*ledger.Node{}}
}

// Err returns the first error.
func (t *Txn) Err() error { return t.err }

// ok notes an error, and reports whether there has been none.
func (t *Txn) ok(err error) bool {
	if t.err == nil {
		t.err = err
	}
	return t.err == nil
}

// node returns a node as the transaction has left it.
func (t *Txn) node(name string) *ledger.Node {
	if node := t.changed[name]; node != nil {
		return node
	}
	return t.Ranker.Node(name)
}

// sync is put off until the ranker is asked, so that a single pod's placement costs it nothing.
func (t *Txn) sync() {
	if len(t.changed) > 0 {
		t.Ranker.Sync(t.changed)
		clear(t.changed)
	}
}

// Attempt returns a member's search for a node, subject to the reservations and its quota.
func (t *Txn) Attempt(m *Member, where framework.Where) *framework.Attempt {
	limits := t.limitsFor(m)
	return &framework.Attempt{
		Where: where, Pod: m.Pod, Query: m.Query, Pinned: t.pinned(m),
		Refuse: func(node string) string { return t.Quotas.RefusalOn(limits, node) },
		Open:   func(node *ledger.Node) *ledger.Node { return t.Quotas.View(limits, node) },
		Kept: func(node string) ([]*ledger.Pod, string) {
			pods, oldest := t.Reservations.On(node, t.Owner)
			if oldest != nil && oldest.Reason == reservation.Moved {
				return pods, "NodeKeptForMovedPod"
			}
			if oldest != nil && oldest.IsGroup {
				return pods, "NodeKeptForGroup"
			}
			if oldest != nil && (!oldest.Evicts() || oldest.Reason == reservation.Move) {
				return pods, "NodeKeptForWaitingPod"
			}
			return pods, "NodeKeptForPreemptor"
		},
	}
}

// place is Place for one set of requests.
func (t *Txn) place(m *Member, where framework.Where) *framework.Refusal {
	t.sync()
	t.places++
	a := t.Attempt(m, where)
	if t.err != nil {
		return a.Refusal(t.err.Error())
	}
	node, refusal, err := t.Framework.Choose(t.ctx, a)
	var p *Placement
	if refusal == nil && err == nil {
		p, refusal, err = t.assign(m, a, node)
	}
	if refusal == nil && err == nil {
		refusal, err = t.Framework.Assume(t.ctx, a, node)
	}
	if !t.ok(err) {
		return a.Refusal(err.Error())
	}
	if refusal == nil {
		t.notePending(p)
		t.add(p, func() { t.Framework.Forget(t.ctx, a) })
	}
	return refusal
}

// assign has the device plugin name cards on a node that has passed the filters.
func (t *Txn) assign(m *Member, a *framework.Attempt, node string) (*Placement, *framework.Refusal, error) {
	shown := a.View(t.node(node))
	cards, err := t.Ranker.Assign(m.Query, shown)
	if err != nil || cards.Reason != "" {
		return nil, a.Refusal(cards.Reason), err
	}
	held := m.PlacedPod(cards.Pod.Allocation)
	p := &Placement{Room: reservation.Room{Node: node, Pod: held, Cost: held.CostOn(shown)}, Attempt: a, member: m, shown: shown, positions: cards.Positions}
	if !a.Only {
		p.Decision = a.Decision(node)
	}
	return p, nil, nil
}

func (t *Txn) add(p *Placement, forget func()) {
	before := t.node(p.Node)
	t.Placements, p.hide = append(t.Placements, p), func() {}
	// Only later members need see it.
	if len(t.Members) > 1 {
		t.changed[p.Node], p.hide = before.With(append(slices.Clip(before.Pods), p.Pod)), t.Ledger.Preview(p.Pod, p.Node, p.Cost)
	}
	t.undo = append(t.undo, func() {
		t.Placements = t.Placements[:len(t.Placements)-1]
		if len(t.Members) > 1 {
			t.changed[p.Node] = before
		}
		p.hide()
		forget()
	})
}

// Evict takes a placed pod off its node and out of its quota.
func (t *Txn) Evict(pod *corev1.Pod) {
	holding := t.Ledger.PlacedPod(pod.UID)
	if holding == nil || t.evicted[pod.UID] || t.err != nil {
		return
	}
	restore, err := t.Framework.Remove(t.ctx, pod)
	if !t.ok(err) {
		return
	}
	// Its node may have been deleted.
	before := t.node(holding.Node)
	if before != nil {
		t.changed[holding.Node] = before.Without(func(other *ledger.Pod) bool { return other.Object().UID == pod.UID })
	}
	if t.evicted == nil {
		t.evicted = map[types.UID]bool{}
	}
	t.victims, t.evicted[pod.UID] = append(t.victims, pod), true
	wasLeaving := t.Quotas.SetLeaving(pod.UID, true)
	t.undo = append(t.undo, func() {
		t.Quotas.SetLeaving(pod.UID, wasLeaving)
		t.victims = t.victims[:len(t.victims)-1]
		delete(t.evicted, pod.UID)
		if before != nil {
			t.changed[holding.Node] = before
		}
		t.ok(restore())
	})
}

// A Checkpoint is a transaction's state at some moment. The zero value is its start.
type Checkpoint int

// Checkpoint returns the present state.
func (t *Txn) Checkpoint() Checkpoint { return Checkpoint(len(t.undo)) }

// Rollback undoes all that has been done since a checkpoint.
func (t *Txn) Rollback(to Checkpoint) {
	for _, undo := range slices.Backward(t.undo[to:]) {
		undo()
	}
	t.undo = t.undo[:to]
}

// Abort undoes everything, and returns the first error. It does nothing after Commit.
func (t *Txn) Abort() error {
	t.Rollback(0)
	t.sync()
	return t.err
}

// Commit has the ledger verify and hold the placements, and charges their quota. It is for a transaction without victims.
func (t *Txn) Commit() error {
	if len(t.victims) > 0 {
		t.ok(errors.New("a start cannot take room that is still in use"))
	}
	if t.err == nil {
		t.ok(t.allocate())
	}
	for i := 0; i < len(t.Placements) && t.err == nil; i++ {
		p := t.Placements[i]
		if _, err := t.Ledger.Reserve(p.Pod, p.shown, p.positions); !t.ok(err) {
			for _, reserved := range t.Placements[:i] {
				t.Ledger.Withdraw(reserved.Pod.Object().UID)
			}
		}
	}
	if t.err != nil {
		return t.Abort()
	}
	for _, p := range t.Placements {
		p.hide()
		t.Quotas.Follow(p.Pod.Object().UID)
	}
	// The ledger's own changes reach the ranker at the next Begin.
	t.undo = nil
	clear(t.changed)
	return nil
}

// Reserve undoes everything, and returns the room that the placements would have once the victims have gone.
func (t *Txn) Reserve(reason reservation.Reason) *reservation.Reservation {
	r := &reservation.Reservation{Owner: t.Owner, Reason: reason, Awaited: slices.Clone(t.victims)}
	for _, p := range t.Placements {
		r.Rooms = append(r.Rooms, p.Room)
	}
	t.Rollback(0)
	return r
}

// Hold is Place and Commit for a pod whose node upstream's cycle has chosen. It can be done again after the ledger has
// let the pod go.
func (t *Txn) Hold(a *framework.Attempt, node string) (p *Placement, refusal string, err error) {
	// By the second time the ranking has gone.
	earlier := t.Placements
	t.Placements, a.Only = nil, len(earlier) > 0
	if a.Only {
		t.Ranker.Sync(t.Ledger.Changes())
	}
	p, refused, err := t.assign(t.Members[0], a, node)
	if refused != nil {
		return nil, refused.Reason, err
	}
	if a.Only {
		p.Decision = earlier[0].Decision
	}
	t.notePending(p)
	t.add(p, func() {})
	if refused := t.confirm(nil); refused != nil {
		return nil, refused.Reason, t.Abort()
	}
	if err := t.Commit(); err != nil {
		return nil, "", fmt.Errorf("node %s: %w", node, err)
	}
	return p, "", nil
}
