package core

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/rank"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// suppose begins a transaction for a pod that need not exist. It is never committed.
func (c *Core) suppose(ctx context.Context, pod *corev1.Pod) (t *txn.Txn, refused *txn.Refusal, summary *quota.Summary, err error) {
	described := c.ofPod(pod)
	if g := described.Group; g != nil && !g.Whole() {
		described.ID = groupID(g)
		described.Owner = c.withFill(described.Owner)
	}
	t = c.Begin(ctx, described)
	refused = t.Read()
	admission, summary, err := c.Quotas.Simulate(t.Request())
	t.UseAdmission(admission)
	return t, refused, summary, err
}

// Explain fills a report by trying a pod on every node, and its group as a whole.
func (c *Core) Explain(ctx context.Context, pod *corev1.Pod, report *explanation.Report) error {
	pod, ignored := c.asDeclared(pod)
	report.Notes = append(report.Notes, ignored...)
	t, refused, summary, err := c.suppose(ctx, pod)
	if err != nil {
		return err
	}
	admission := t.Admission
	if summary != nil && (admission.Named() || admission.Limits()) {
		report.Quota = &explanation.Quota{Name: summary.Name, Min: summary.Min, Max: summary.Max, Runtime: summary.Runtime, Used: summary.Used, Request: summary.Request}
	}
	if admission.Refused() {
		// The nodes are still tried, to tell whether the quota is all that is in the way.
		report.Quota = cmp.Or(report.Quota, &explanation.Quota{Name: t.Quota})
		report.Quota.Refusal = admission.Reason
		t.UseAdmission(nil)
	}
	if refused != nil {
		report.Notes = append(report.Notes, framework.Name+" refuses it: "+refused.Reason)
		return nil
	}
	t.Prefer(t.Within())
	before, node := *report, ""
	for m := t.Members[0]; m != nil && node == ""; m = m.Other() {
		*report = before
		if node, err = c.Framework.Explain(ctx, t.Attempt(m, framework.Where{Nodes: t.Within()}), report); err != nil {
			return err
		}
	}
	if node != "" && !admission.Refused() {
		report.State, report.Node = explanation.Fits, node
	} else if report.Quota != nil && !admission.Refused() {
		report.Quota.Limit, report.Quota.UnusableModels = admission.Reason, c.unusableModels(t.Members[0].Pod)
	}
	c.explainInShort(t, admission, report)
	err = c.explainGroup(ctx, pod, report)
	c.explainReservations(t, report)
	c.explainMoves(t, report)
	c.explainPlace(t.ID, report)
	return err
}

func (c *Core) explainGroup(ctx context.Context, pod *corev1.Pod, report *explanation.Report) error {
	note := func(format string, args ...any) { report.Notes = append(report.Notes, fmt.Sprintf(format, args...)) }
	waits := func(format string, args ...any) {
		note(format, args...)
		report.State, report.Node, report.Decision = explanation.Waiting, "", nil
	}
	d, g := c.declaration(pod), c.Groups.Of(pod.UID)
	key := pod.Namespace + "/" + d.Title(pod)
	switch {
	case d.Name == "" || !c.Framework.Owns(pod):
		return nil
	case d.Problem != nil:
		waits("%v", d.Problem)
		return nil
	case g == nil || g.IsPlaced(pod.UID):
		note("it is tried alone here, but is bound only with the rest of group %s", key)
		return nil
	case g.Whole():
		note("group %s runs, so this pod goes alone", key)
		return nil
	}
	readiness := g.Readiness(c.Loop.Now())
	if placed, waiting := g.Counts(); len(readiness.Needed) == 0 {
		waits("%s; %d are bound and %d wait", readiness.Reason, placed, waiting)
		return nil
	}
	t := c.Begin(ctx, c.ofGroup(g, readiness.Needed))
	refused := t.Read()
	if refused == nil {
		refused = t.Admit()
	}
	// The quota may have room for this pod and not for all.
	if refused != nil && refused.Cause == txn.Quota && report.Quota != nil {
		report.Quota.Refusal = refused.Reason
	}
	if refused == nil {
		refused = t.Plan("")
	}
	if refused != nil {
		waits("%s", refused.Reason)
		report.Summary = c.summary(t.ID, c.advise(t, refused, refused.Cause == txn.NoNode && t.CouldRun()))
	} else {
		note("all %d pods of group %s fit", len(readiness.Needed), key)
	}
	return t.Abort()
}

// explainReservations does not name the owners of others', who may be another team.
func (c *Core) explainReservations(t *txn.Txn, report *explanation.Report) {
	const mostNames = 10
	describe := func(nodes sets.Set[string], reasons sets.Set[string], until time.Time) string {
		names := sets.List(nodes)
		return fmt.Sprintf("on %d nodes (%s), for at most %v more: %s", len(names), strings.Join(sets.List(reasons), ", "),
			until.Sub(c.Loop.Now()).Round(time.Second), strings.Join(names[:min(len(names), mostNames)], ", "))
	}
	if own := c.Reservations.Of(t.ID); own != nil {
		nodes := sets.New[string]()
		for _, room := range own.Rooms {
			nodes.Insert(room.Node)
		}
		report.Notes = append(report.Notes, "room is kept for it "+describe(nodes, sets.New(string(own.Reason)), own.Until))
	}
	nodes, reasons, until := sets.New[string](), sets.New[string](), time.Time{}
	for _, node := range c.Ranker.Nodes() {
		if _, r := c.Reservations.On(node.Object.Name, t.Owner); r != nil {
			nodes.Insert(node.Object.Name)
			reasons.Insert(string(r.Reason))
			if r.Until.After(until) {
				until = r.Until
			}
		}
	}
	if len(nodes) > 0 && report.State != explanation.Fits {
		report.Notes = append(report.Notes, "room is kept for others "+describe(nodes, reasons, until))
	}
}

// Judge returns a test of nodes for a pod, which gives why it may not go there, or "". A node that is not one of the
// ledger's is supposed to be added, which would raise its quota's share but not its max. The test holds until the loop
// goes on.
func (c *Core) Judge(ctx context.Context, pod *corev1.Pod) (func(*ledger.Node) (string, error), error) {
	t, refused, _, err := c.suppose(ctx, pod)
	// A node that is yet to be added has no slices, and an autoscaler tries the claims itself.
	var withoutClaims func(*ledger.Node) (string, error)
	if len(pod.Spec.ResourceClaims) > 0 && err == nil {
		bare := *pod
		bare.Spec.ResourceClaims = nil
		withoutClaims, err = c.Judge(ctx, &bare)
	}
	return func(node *ledger.Node) (string, error) {
		exists := node != nil && c.Ledger.Node(node.Object.Name) == node
		overLimit := t.Admission.Refused() && t.Admission.Refusal == abi.Refusal_REFUSAL_LIMIT
		switch {
		case withoutClaims != nil && !exists && !overLimit:
			return withoutClaims(node)
		case refused != nil:
			return refused.Reason, nil
		case overLimit, t.Admission.Refused() && exists:
			return t.Admission.Reason, nil
		case len(t.Members[0].Requests) == 0:
			return "", nil
		case node == nil:
			return rank.ReasonUnknownNode, nil
		}
		a, refusal := t.Attempt(t.Members[0], framework.Where{}), ""
		if exists {
			node, refusal = a.View(node), a.Refuse(node.Object.Name)
		}
		verdict, err := c.Ranker.Judge(a.Query, node)
		for m := t.Members[0].Other(); m != nil && verdict.Reason != "" && err == nil; m = m.Other() {
			verdict, err = c.Ranker.Judge(m.Query, node)
		}
		return cmp.Or(verdict.Reason, refusal), err
	}, err
}
