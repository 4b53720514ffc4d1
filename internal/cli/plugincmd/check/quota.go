package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// tenants are the sample quotas that have pods, with the cards that those hold and wait for.
var tenants = []struct {
	name          string
	used, waiting int64
}{{"borrower", 7, 2}, {"lender", 1, 4}, {"full", 4, 4}, {"default", 1, 4}}

func cards(n int64) []*abi.Amount {
	return []*abi.Amount{{Resource: "cpu", Value: 4000 * n}, {Resource: "inlay.dev/gpu-milli", Value: 1000 * n}}
}

// cluster has a tree of quotas, with every amount multiplied by scale.
func cluster(scale int64) *abi.QuotaChanges {
	quota := func(name, parent string, least, most int64) *abi.Quota {
		return &abi.Quota{Name: name, Parent: parent, Min: cards(least * scale), Max: cards(most * scale), Weight: cards(most * scale)}
	}
	changes := &abi.QuotaChanges{Capacity: &abi.Capacity{Total: cards(13 * scale)}, Quotas: []*abi.Quota{
		{Name: "default", Max: cards(100), Unshared: true, IsDefault: true},
		quota("division", "", 8, 12), quota("borrower", "division", 3, 10), quota("lender", "division", 5, 10), quota("full", "", 4, 4),
	}}
	for _, t := range tenants {
		changes.Usage = append(changes.Usage, &abi.Usage{
			Quota: t.name, Used: cards(t.used * scale), Request: cards((t.used + t.waiting) * scale), SmallestWaiting: cards(1),
		})
	}
	return changes
}

// A keeping is an exercise of the quota role.
type keeping struct {
	*session
	// state is all that a new instance needs, and changes what the one of life sentTo lacks.
	state, changes *abi.QuotaChanges
	sentTo         uint64
}

func exerciseKeeper(session *session) {
	k := &keeping{session: session, state: cluster(2)}
	k.state.Quotas = append(k.state.Quotas, &abi.Quota{Name: "retired", Min: cards(2), Max: cards(2)})
	k.settle(k.askAll)
	k.state, k.changes = cluster(1), cluster(1)
	k.changes.Removed = []string{"retired"}
	k.askAll()
	k.askAll()
}

// ask returns nil after a fault.
func (k *keeping) ask(operation, question string, query *abi.QuotaQuery) (answer *abi.Answer) {
	k.call(operation, question, func() (err error) {
		if query.Changes, k.changes = k.changes, nil; k.sentTo != k.Life() {
			query.Changes, k.sentTo = k.state, k.Life()
		}
		answer, err = k.Quota(query, len(k.state.Quotas))
		return err
	})
	return answer
}

// keep is record for a role whose answers are not cached.
func (k *keeping) keep(question, text string) { k.answers[question] = answer{text: text} }

func (k *keeping) pod(quota string, n int, size int64) *abi.QuotaPod {
	pod := &abi.QuotaPod{
		Quota: quota, Amounts: cards(size), Priority: int32(n % 3), StartTime: int64(1 + n),
		Labels: k.pairs(k.Manifest.PodLabels, n), Annotations: k.pairs(k.Manifest.PodAnnotations, n),
	}
	if k.Manifest.PodNamespace {
		pod.Namespace = quota
	}
	return pod
}

func (k *keeping) askAll() {
	var running []*abi.QuotaPod
	for _, t := range tenants {
		for range t.used {
			running = append(running, k.pod(t.name, len(running), 1))
		}
	}
	for _, n := range k.inOrder(2 * (len(k.values) + 1)) {
		quota := tenants[n%len(tenants)].name
		pod := k.pod(quota, n, int64(1+n/len(tenants)%2))
		pod.StartTime = 0
		name := describe(fmt.Sprintf("pod %d of quota %s", n, quota), pod.Labels, pod.Annotations)
		own := slices.DeleteFunc(slices.Clone(running), func(other *abi.QuotaPod) bool { return other.Quota != quota })
		claims := []*abi.Claim{{Pod: pod}, {Pod: pod, Without: own[:1]}, {Pod: pod, With: []*abi.QuotaPod{k.pod(quota, n, 1)}}}
		answer := k.ask("admit", name, &abi.QuotaQuery{Claims: claims})
		for i, admission := range answer.GetAdmissions() {
			k.keep(fmt.Sprintf("claim %d for %s", i+1, name), fmt.Sprintf("%v %q", admission.Refusal, admission.Reason))
		}
		for _, eviction := range []*abi.Eviction{
			{Purpose: abi.Purpose_PURPOSE_PREEMPT, Claim: claims[0], Candidates: running, Lacking: []string{"cpu"}, Refused: n%3 == 0},
			{Purpose: abi.Purpose_PURPOSE_RECLAIM, Claim: claims[0], Candidates: running, Lacking: []string{"inlay.dev/gpu-milli"}},
			{Purpose: abi.Purpose_PURPOSE_REVOKE, Candidates: own},
		} {
			question := fmt.Sprintf("%v for %s", eviction.Purpose, name)
			victims := k.ask("victims", question, &abi.QuotaQuery{Eviction: eviction}).GetVictims()
			k.keep(question, fmt.Sprintf("eligible %v, chosen %v, entitled %t", victims.GetEligible(), victims.GetChosen(), victims.GetEntitled()))
		}
	}
	for _, status := range k.ask("report", "the report", &abi.QuotaQuery{Report: true}).GetStatuses() {
		k.keep(fmt.Sprintf("the status of quota %.64q", status.Quota),
			fmt.Sprintf("runtime [%s], used [%s], request [%s], over %t", text(status.Runtime), text(status.Used), text(status.Request), status.Over))
	}
}

func text(amounts []*abi.Amount) string {
	var parts []string
	for _, amount := range amounts {
		parts = append(parts, fmt.Sprintf("%s=%d", amount.Resource, amount.Value))
	}
	return strings.Join(parts, " ")
}
