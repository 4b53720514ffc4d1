package ledger

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/compact"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// An Amount is what a ResourceQuota counts of one vendor's cards.
type Amount struct {
	MemoryMiB, CorePercent int64
	// Cards counts those that the pod's own limits do not, since a claim asks for them.
	Cards int64
}

// A Charge is what the pods of one namespace hold, among those that every quota's scopes treat like Example.
type Charge struct {
	Example *corev1.Pod
	// Amounts is by vendor.
	Amounts map[string]Amount
	pods    int
}

// A Scope is all that a ResourceQuota's scopes can tell about a pod.
type Scope struct {
	priorityClass                           string
	terminating, bestEffort, crossNamespace bool
}

// Scope returns the pod's scope.
func (p *Pod) Scope() Scope {
	pod := p.Object()
	s := Scope{
		priorityClass: pod.Spec.PriorityClassName,
		terminating:   pod.Spec.ActiveDeadlineSeconds != nil,
		bestEffort:    qos.GetPodQOS(pod) == corev1.PodQOSBestEffort,
	}
	note := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
		crosses := func(t corev1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil }
		s.crossNamespace = s.crossNamespace || slices.ContainsFunc(required, crosses) ||
			slices.ContainsFunc(preferred, func(t corev1.WeightedPodAffinityTerm) bool { return crosses(t.PodAffinityTerm) })
	}
	if affinity := pod.Spec.Affinity; affinity != nil {
		if a := affinity.PodAffinity; a != nil {
			note(a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if a := affinity.PodAntiAffinity; a != nil {
			note(a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
		}
	}
	return s
}

// Wants returns, by vendor, what the pod comes to on cards of that much memory. Cores are always counted this
// way, in percent as asked, since compute units differ between cards.
func (p *Pod) Wants(cardMiB int64) map[string]Amount {
	peaks := map[string]peak{}
	for i, request := range p.Requests {
		// Once a claim has cards, those count.
		if !p.Holds(request) || p.Allocation != nil && p.ClaimOf(i) != "" {
			continue
		}
		memory := request.MemoryOn(&abi.Card{MemoryMib: cardMiB})
		vendor := peaks[request.Vendor]
		use := Use{Cores: request.Count * request.CorePercent, MemoryMiB: int64(request.Count) * memory}
		if request.Claim != "" {
			use.Slots = request.Count
		}
		vendor.add(use, request.Transient)
		peaks[request.Vendor] = vendor
	}
	amounts := make(map[string]Amount, len(peaks))
	for vendor, peak := range peaks {
		amounts[vendor] = Amount{peak.most.MemoryMiB, int64(peak.most.Cores), int64(peak.most.Slots)}
	}
	return amounts
}

// share returns the one copy of a placed pod's amounts, if they are of one vendor.
func (l *Ledger) share(amounts map[string]Amount) map[string]Amount {
	if len(amounts) != 1 {
		return amounts
	}
	var key []byte
	for vendor, a := range amounts {
		key = compact.AppendValues(key, vendor, a.MemoryMiB, a.CorePercent, a.Cards)
	}
	return l.amounts.Share(key, func() map[string]Amount { return amounts })
}

// recharge counts a node's pods again after its cards have changed.
func (l *Ledger) recharge(node *nodeEntry) {
	for _, pod := range node.pods {
		entry := l.pods[pod.Object().UID]
		l.unhold(entry.PlacedPod)
		l.hold(entry, pod, entry.Node)
	}
}

func (l *Ledger) account(h *PlacedPod, sign int) {
	if !h.Pod.HasCards() {
		return
	}
	object := h.Pod.Object()
	namespace, scope := object.Namespace, h.Pod.Scope()
	if l.charges[namespace] == nil {
		l.charges[namespace] = map[Scope]*Charge{}
	}
	charge := l.charges[namespace][scope]
	if charge == nil {
		charge = &Charge{Example: object, Amounts: map[string]Amount{}}
		l.charges[namespace][scope] = charge
	}
	for vendor, amount := range h.Cost.Amounts {
		sum := charge.Amounts[vendor]
		charge.Amounts[vendor] = Amount{MemoryMiB: sum.MemoryMiB + int64(sign)*amount.MemoryMiB, CorePercent: sum.CorePercent + int64(sign)*amount.CorePercent}
	}
	if charge.pods += sign; charge.pods == 0 {
		if delete(l.charges[namespace], scope); len(l.charges[namespace]) == 0 {
			delete(l.charges, namespace)
		}
	}
}

// Charges returns what a namespace's pods hold.
func (l *Ledger) Charges(namespace string) []Charge {
	l.mu.Lock()
	defer l.mu.Unlock()
	var charges []Charge
	for _, charge := range l.charges[namespace] {
		charges = append(charges, Charge{Example: charge.Example, Amounts: maps.Clone(charge.Amounts)})
	}
	return charges
}

// CardSizes returns the MiB of the smallest and the largest card ever seen.
func (l *Ledger) CardSizes() (smallest, largest int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.smallestCard, l.largestCard
}
