package txn

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
)

// limitsFor returns the admission whose refusals apply to a member, beside those that have been placed.
func (t *Txn) limitsFor(m *Member) *quota.Admission {
	// A quota has no say on where a member without cards goes.
	if len(t.Members) > 1 && len(m.Requests) == 0 {
		return nil
	}
	if !t.limits.Divides() {
		return t.limits
	}
	placed := make([]reservation.Room, len(t.Placements))
	for i, p := range t.Placements {
		placed[i] = p.Room
	}
	limits, err := t.Quotas.AdmitMember(t.limits, m.Object(), placed)
	if !t.ok(err) {
		return nil
	}
	return limits
}

// planOnBestModels places all members on the models that their quota ranks first, or else on the next. It reports whether
// it has; if not, nothing has changed.
func (t *Txn) planOnBestModels(order []*Member, nodes sets.Set[string], first map[types.UID]string) bool {
	all, start := t.limits, t.Checkpoint()
	defer func() { t.limits = all }()
	where := func(m *Member) framework.Where {
		return framework.Where{Nodes: nodes, First: cmp.Or(first[m.Object().UID], m.Object().Status.NominatedNodeName), Quiet: true}
	}
	for _, limits := range all.Preferred() {
		t.limits = limits
		if t.greedy(order, where) == nil {
			return true
		}
		t.Rollback(start)
	}
	return false
}

// Prefer narrows later attempts for a single pod to the models that a plan would give it.
func (t *Txn) Prefer(nodes sets.Set[string]) {
	all := t.limits
	for _, limits := range all.Preferred() {
		t.limits = limits
		_, refusal, err := t.Framework.Choose(t.ctx, t.Attempt(t.Members[0], framework.Where{Nodes: nodes, Quiet: true}))
		if t.ok(err) && refusal == nil {
			return
		}
	}
	t.limits = all
}
