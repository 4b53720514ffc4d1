package core

import (
	"cmp"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/advice"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

// advise says nothing of a refusal whose own reason is plain. couldRun matters only if no node was found.
func (c *Core) advise(t *txn.Txn, refused *txn.Refusal, couldRun bool) advice.Advice {
	switch refused.Cause {
	case txn.ResourceQuota:
		return advice.Advice{Cause: "A ResourceQuota of its namespace has no room for it", Remedy: "wait for pods there to end, or have it raised"}
	case txn.Quota:
		return c.Quotas.Advise(refused.Admission)
	case txn.NoNode:
		return c.adviseOnNodes(refused.Nodes.Pod, len(t.Members), refused.Nodes.Reasons(), couldRun)
	}
	return advice.Advice{}
}

func (c *Core) adviseOnNodes(pod *ledger.Pod, members int, reasons []string, couldRun bool) advice.Advice {
	if !couldRun {
		return advice.Never(pod, members, c.Ranker.Nodes())
	}
	return advice.NotNow(pod, members, reasons)
}

// summary asks nothing of the owner of a workload for which room is being made.
func (c *Core) summary(id string, a advice.Advice) string {
	if d := c.decision(id); d.GetHeld() {
		a = advice.Advice{Cause: "The queue policy holds it back: " + cmp.Or(d.Reason, "it is not its turn"), Remedy: "it is tried again when the policy lets it go"}
	} else if c.Reservations.Of(id) != nil {
		a.Remedy = "it starts once the pods in its way have ended"
	}
	return a.String()
}

// explainInShort words a report about one pod.
func (c *Core) explainInShort(t *txn.Txn, admission *quota.Admission, report *explanation.Report) {
	pod := t.Members[0].Pod
	var reasons []string
	for i, refusal := range report.Refusals {
		reasons, report.Refusals[i].Meaning = append(reasons, refusal.Reason), advice.Meaning(pod, refusal.Reason)
	}
	if report.State != explanation.Waiting {
		return
	}
	if couldRun := t.CouldRun(); couldRun && admission.Refused() {
		report.Summary = c.summary(t.ID, c.Quotas.Advise(admission))
	} else {
		report.Summary = c.summary(t.ID, c.adviseOnNodes(pod, 1, reasons, couldRun))
	}
}
