package quota

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Standing is a quota's answer on a pod, for one attempt. A nil Standing is that of a pod which no quota counts.
type Standing struct {
	// Refusal holds on every node. Reason is also set if only some nodes' cards would come to too much.
	Refusal abi.Refusal
	Reason  string
	// kept holds, by node, other quotas' pods for which room is being taken back there.
	kept map[string][]*corev1.Pod

	entry      *entry
	priority   int32
	account    *account
	choices    []choice
	admissions []*abi.Admission
	// awaited is the least that was refused, and awaitedRefusal how.
	awaited                     amounts
	awaitedRefusal              abi.Refusal
	eased, departures, revision uint64
	// retryAt is when taking capacity back is worth another try.
	retryAt time.Time
}

// StateKey is where a cycle's state holds the Standing.
const StateKey fwk.StateKey = "Inlay/quota"

// Clone implements fwk.StateData. What-ifs do not change a Standing.
func (s *Standing) Clone() fwk.StateData { return s }

// StandingIn returns the Standing of a cycle's pod.
func StandingIn(state fwk.CycleState) *Standing {
	data, _ := state.Read(StateKey) // It is absent where there are no quotas.
	standing, _ := data.(*Standing)
	return standing
}

// Refused reports whether the quota has no room for the pod on any node.
func (s *Standing) Refused() bool { return s != nil && s.Refusal != abi.Refusal_REFUSAL_NONE }

// Named reports whether the pod has a quota other than the default one.
func (s *Standing) Named() bool { return s != nil && s.account.name != elasticquota.Default }

// Admit begins a pod's attempt.
func (b *Books) Admit(ctx context.Context, pod *corev1.Pod) (*Standing, error) {
	if !b.open.Load() {
		return nil, nil
	}
	b.awaitQuota(ctx, pod.Labels[elasticquota.NameLabel])
	defer b.metrics.observe("PreFilter", time.Now())
	b.mu.Lock()
	defer b.mu.Unlock()
	b.settle()
	e := b.current(pod)
	if e == nil {
		return nil, nil
	}
	if b.leaveGroup(e); e.bundle != nil {
		b.rebundle(e, nil)
	}
	s, err := b.stand(e, e.choices, nil)
	if err == nil && len(b.feeds) > 1 && e.account.broken == "" {
		b.offerToShadows(e, s.choices[0].amounts, s.admissions[0].Refusal)
	}
	return s, err
}

// current returns the entry of a waiting pod that a quota counts, or nil. The queue may be ahead of the books, but they
// must not take up a pod whose deletion they have already seen. Its Binding will fail.
func (b *Books) current(pod *corev1.Pod) *entry {
	latest, err := b.options.Pods.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || latest.UID != pod.UID {
		return nil
	}
	if e := b.setPod(latest); e != nil && e.account != nil && !e.placed {
		return e
	}
	return nil
}

// Suppose is Admit for a pod that need not exist. It leaves the books as they were once done has been called.
func (b *Books) Suppose(pod *corev1.Pod) (s *Standing, done func(), err error) {
	b.supposing.Lock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if done = b.supposing.Unlock; !b.open.Load() {
		return nil, done, nil
	}
	b.settle()
	e := b.pods[pod.UID]
	if e == nil {
		e, done = b.setPod(pod), func() { b.unsuppose(pod) }
	}
	if e == nil || e.account == nil || e.placed {
		return nil, done, nil
	}
	s, err = b.stand(e, e.choices, nil)
	return s, done, err
}

func (b *Books) stand(e *entry, choices []choice, gone []*corev1.Pod) (*Standing, error) {
	a := e.account
	s := &Standing{entry: e, priority: e.priority, account: a, choices: choices, eased: a.eased, departures: a.departures, revision: b.revision}
	for _, holder := range b.holders {
		if holder.account != a {
			if s.kept == nil {
				s.kept = map[string][]*corev1.Pod{}
			}
			s.kept[holder.held] = append(s.kept[holder.held], holder.object)
		}
	}
	held := make([]amounts, len(s.choices))
	for i, c := range s.choices {
		held[i] = c.amounts
	}
	var err error
	if s.admissions, err = b.admissions("Admit", e, gone, held...); err != nil {
		return nil, err
	}
	s.Refusal = abi.Refusal_REFUSAL_LIMIT
	for i, admission := range s.admissions {
		if s.Refusal = min(s.Refusal, admission.Refusal); admission.Refusal != abi.Refusal_REFUSAL_NONE && s.Reason == "" {
			s.Reason, s.awaited, s.awaitedRefusal = admission.Reason, held[i], admission.Refusal
		}
	}
	return s, nil
}

// unsuppose leaves a pod that the watch has delivered meanwhile.
func (b *Books) unsuppose(pod *corev1.Pod) {
	defer b.supposing.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.pods[pod.UID]; e != nil && e.object == pod {
		b.removePod(pod.UID)
	}
}

// admissions answers for a pod that would hold each of several amounts, with some other pods gone.
func (b *Books) admissions(operation string, e *entry, gone []*corev1.Pod, held ...amounts) ([]*abi.Admission, error) {
	const pause = 5 * time.Second
	f := b.live
	switch {
	case f == nil:
		return nil, errStopping
	case e.account == nil:
		return slices.Repeat([]*abi.Admission{{}}, len(held)), nil
	case e.account == b.barred:
		return slices.Repeat([]*abi.Admission{{Refusal: abi.Refusal_REFUSAL_LIMIT, Reason: fmt.Sprint("Invalid quota: ", b.index.CheckPod(e.object))}}, len(held)), nil
	case e.account.broken != "":
		return slices.Repeat([]*abi.Admission{{Refusal: abi.Refusal_REFUSAL_LIMIT, Reason: "Invalid quota: " + e.account.broken}}, len(held)), nil
	}
	query := &abi.QuotaQuery{}
	for _, amounts := range held {
		claim := f.claim(e, amounts)
		for _, pod := range gone {
			if other := b.pods[pod.UID]; other != nil && other.placed && other.account != nil {
				claim.Without = append(claim.Without, f.describe(other, other.amounts))
			}
		}
		query.Claims = append(query.Claims, claim)
	}
	var err error
	if len(f.trips) > 0 {
		maps.DeleteFunc(f.trips, func(_ string, t trip) bool { return time.Since(t.at) > pause })
		err = f.trips[encode(query.Claims[0].Pod)].cause
	}
	if err == nil {
		var answer *abi.Answer
		if answer, err = b.ask(operation, query); err == nil {
			return answer.Admissions, nil
		}
		f.trips[encode(query.Claims[0].Pod)] = trip{err, time.Now()}
	}
	if f.ignore {
		return slices.Repeat([]*abi.Admission{{}}, len(held)), nil
	}
	return nil, err
}

func encode(pod *abi.QuotaPod) string {
	encoded, _ := pod.MarshalVT() // It has no field that can fail to encode.
	return string(encoded)
}

// choiceOn returns the position of what the pod would hold on a node.
func (b *Books) choiceOn(s *Standing, node string) int {
	class := b.fleet.nodes[node].class
	return max(0, slices.IndexFunc(s.choices, func(c choice) bool { return slices.Contains(c.classes, class) }))
}

// RefusalOn returns why the quota has no room for the pod on a node with some pods gone, or "".
func (b *Books) RefusalOn(s *Standing, node string, gone []*corev1.Pod) (string, error) {
	if s == nil || s.Reason == "" {
		return "", nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	i := b.choiceOn(s, node)
	admission := s.admissions[i]
	if admission.Refusal != abi.Refusal_REFUSAL_NONE && len(gone) > 0 {
		again, err := b.admissions("WhatIf", s.entry, gone, s.choices[i].amounts)
		if err != nil {
			return "", err
		}
		admission = again[0]
	}
	if admission.Refusal == abi.Refusal_REFUSAL_NONE {
		return "", nil
	}
	return admission.Reason, nil
}

// Confirm returns why the quota has no room for the cards that were chosen, or "". They can come to more than was
// admitted on a node with several sizes of card, or when an init container gets a card of its own.
func (b *Books) Confirm(s *Standing, node string, cost ledger.Cost) (string, error) {
	if s == nil {
		return "", nil
	}
	defer b.metrics.observe("Reserve", time.Now())
	b.reserved.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	e, i := s.entry, b.choiceOn(s, node)
	held := b.withCards(maps.Clone(e.requests), cost)
	within := !slices.ContainsFunc(held, func(a *abi.Amount) bool {
		admitted, _ := valueOf(s.choices[i].amounts, a.Resource)
		return a.Value > admitted
	})
	if within && s.admissions[i].Refusal == abi.Refusal_REFUSAL_NONE || b.pods[e.object.UID] != e {
		return "", nil
	}
	b.recharge(e, e.account, e.describe(larger(e.amounts, held), e.least))
	admissions, err := b.admissions("Admit", e, nil, held)
	if err != nil || admissions[0].Refusal == abi.Refusal_REFUSAL_NONE {
		return "", err
	}
	s.Refusal, s.Reason, s.awaited, s.awaitedRefusal = admissions[0].Refusal, admissions[0].Reason, held, admissions[0].Refusal
	return s.Reason, nil
}

// awaitQuota gives the watch time to deliver a quota that was created just before its first pod, which would
// otherwise be told that there is none.
func (b *Books) awaitQuota(ctx context.Context, name string) {
	const patience, trust = 2 * time.Second, 10 * time.Second
	known := func(context.Context) (bool, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.settle()
		return b.accounts[name] != nil || time.Since(b.absent[name]) < trust, nil
	}
	if name == "" {
		return
	}
	if settled, _ := known(ctx); settled || !b.probes.Allow() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	list, err := b.options.Custom.Resource(elasticquota.Resource).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String(),
	})
	if err == nil && slices.ContainsFunc(list.Items, func(q unstructured.Unstructured) bool { return q.GetName() == name }) &&
		wait.PollUntilContextCancel(ctx, time.Millisecond, true, known) == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.absent, func(_ string, at time.Time) bool { return time.Since(at) >= trust })
	b.absent[name] = time.Now()
}
