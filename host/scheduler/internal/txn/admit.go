package txn

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/claims"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
)

// A Cause is what stands in a workload's way.
type Cause int

// The causes.
const (
	// Malformed and Unplaceable hold until the workload, or the kinds of node, change.
	Malformed Cause = iota + 1
	Unplaceable
	ResourceQuota
	Quota
	NoNode
	// Unfinished means that the search has used up its time, and is to go on later.
	Unfinished
	Failed
)

// A Refusal is why a workload does not start.
type Refusal struct {
	Cause  Cause
	Reason string
	// Admission is set for Quota.
	Admission *quota.Admission
	// Nodes is set for NoNode, and is that of the first member which did not fit.
	Nodes *framework.Refusal
	// Resume is set for Unfinished.
	Resume string
}

// refusal says of a group that the reason is about all of it.
func (t *Txn) refusal(cause Cause, reason string) *Refusal {
	if t.IsGroup {
		reason = t.needs() + ": " + reason
	}
	return &Refusal{Cause: cause, Reason: reason}
}

func (t *Txn) needs() string {
	text := fmt.Sprintf("%s needs %d pods at once", t.Name, len(t.Pods))
	if t.Group.Topology() != "" {
		text += " within one " + t.Group.Topology()
	}
	return text
}

// Read makes the members, and returns what rules out a node for any of them whatever the cluster's state.
func (t *Txn) Read() (refusal *Refusal) {
	for _, object := range t.Pods {
		pod, err := t.Ledger.Describe(object)
		if errors.As(err, &claims.NoDevice{}) {
			return t.refusal(Unplaceable, err.Error())
		} else if err != nil {
			return t.refusal(Malformed, err.Error())
		}
		m, exceeded := t.member(t.join(pod))
		if exceeded != "" && refusal == nil {
			refusal = t.refusal(ResourceQuota, exceeded)
		}
		t.Members = append(t.Members, m)
	}
	return refusal
}

// member leaves out the sets of requests that a ResourceQuota refuses, unless it refuses all.
func (t *Txn) member(pod *ledger.Pod) (m *Member, exceeded string) {
	budgets, exceeded := t.ResourceQuotas.Check(pod)
	t.Budgeted = t.Budgeted || len(budgets) > 0 || exceeded != ""
	m = &Member{Pod: pod, Query: rank.NewQuery(pod, budgets)}
	if pod.Else == nil {
		return m, exceeded
	}
	other, also := t.member(pod.Else)
	if exceeded != "" {
		return other, also
	} else if also == "" {
		m.other = other
	}
	return m, ""
}

// Request returns the question for the workload's quota.
func (t *Txn) Request() quota.Request {
	// The admission outlives the transaction.
	table, owner := t.Reservations, t.Owner
	return quota.Request{Pods: t.Pods, Sharers: t.sharers, Reserved: func() []reservation.Room { return table.InQuota(owner) }}
}

// Admit asks the workload's quota.
func (t *Txn) Admit() *Refusal {
	admission, err := t.Quotas.Admit(t.Request())
	t.ok(err)
	t.UseAdmission(admission)
	return t.byQuota(admission)
}

// UseAdmission takes an answer that was had otherwise.
func (t *Txn) UseAdmission(admission *quota.Admission) { t.Admission, t.limits = admission, admission }

func (t *Txn) byQuota(admission *quota.Admission) *Refusal {
	if t.err != nil {
		return &Refusal{Cause: Failed, Reason: t.err.Error()}
	}
	if !admission.Refused() {
		return nil
	}
	refusal := t.refusal(Quota, admission.Reason)
	refusal.Admission = admission
	return refusal
}

// confirm returns why the quotas have no room for the cards that were chosen, with the victims and some more pods gone.
func (t *Txn) confirm(without []*corev1.Pod) *Refusal { return t.confirmFor(t.Placements, without) }

func (t *Txn) confirmFor(placements []*Placement, without []*corev1.Pod) *Refusal {
	first := placements[0]
	covered := len(placements) == 1 && t.Quotas.Covers(t.Admission, first.Node, first.Cost)
	// A claim can take more of a card than its request says.
	if covered && len(first.Pod.Claims) == 0 {
		return t.byQuota(nil)
	}
	request := t.Request()
	request.Pods, request.Without = nil, append(without[:len(without):len(without)], t.victims...)
	for _, p := range placements {
		request.Pods, request.Costs = append(request.Pods, p.Pod.Object()), append(request.Costs, p.Cost)
	}
	if exceeded := t.ResourceQuotas.CheckAll(request.Pods, request.Costs); exceeded != "" {
		return t.refusal(ResourceQuota, exceeded)
	} else if covered {
		return t.byQuota(nil)
	}
	admission, err := t.Quotas.Admit(request)
	t.ok(err)
	return t.byQuota(admission)
}
