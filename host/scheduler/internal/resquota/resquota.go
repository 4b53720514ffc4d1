// Package resquota applies a ResourceQuota's limits on card memory and cores to the amounts that pods really
// get. The API server cannot: it does not know what a percentage or a whole card comes to.
package resquota

import (
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/quotascope"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Reason begins every refusal.
const Reason = "ResourceQuotaNotFit"

// A Checker is safe for concurrent use.
type Checker struct {
	vendors hami.Vendors
	ledger  *ledger.Ledger
	quotas  corelisters.ResourceQuotaLister
}

// New returns a checker.
func New(vendors hami.Vendors, ledger *ledger.Ledger, quotas corelisters.ResourceQuotaLister) *Checker {
	return &Checker{vendors, ledger, quotas}
}

// A Limit is one quota's bound on one resource, in MiB or percent of a card.
type Limit struct {
	Quota      *corev1.ResourceQuota
	Vendor     *hami.Vendor
	Resource   corev1.ResourceName
	Hard, Used int64
}

func (l Limit) of(amounts map[string]ledger.Amount) int64 {
	if l.Resource == l.Vendor.Memory {
		return amounts[l.Vendor.Word].MemoryMiB
	}
	return amounts[l.Vendor.Word].CorePercent
}

// Limits returns the limits in a namespace, or in all of them for "".
func (c *Checker) Limits(namespace string) []Limit {
	quotas, _ := c.quotas.ResourceQuotas(namespace).List(labels.Everything()) // A cache's List does not fail.
	var limits []Limit
	for _, q := range quotas {
		for _, vendor := range c.vendors {
			for resource, factor := range map[corev1.ResourceName]int64{vendor.Memory: vendor.MemoryFactor, vendor.Cores: 1} {
				hard, limited := q.Spec.Hard["limits."+resource]
				if !limited {
					continue
				}
				limit := Limit{Quota: q, Vendor: vendor, Resource: resource, Hard: math.MaxInt64}
				if hard.CmpInt64(math.MaxInt64/factor) < 0 {
					limit.Hard = hard.Value() * factor
				}
				for _, charge := range c.ledger.Charges(q.Namespace) {
					if quotascope.Covers(q, charge.Example) {
						limit.Used += limit.of(charge.Amounts)
					}
				}
				limits = append(limits, limit)
			}
		}
	}
	return limits
}

// Check returns why no card could keep a pod within its quotas, or else the budgets that rule out some cards.
// Budgets that could not matter are left out, because they would make the pod's shape unique.
func (c *Checker) Check(pod *ledger.Pod) (budgets []*abi.Budget, refusal string) {
	if len(pod.Requests) == 0 {
		return nil, ""
	}
	for _, limit := range c.Limits(pod.Object().Namespace) {
		if !quotascope.Covers(limit.Quota, pod.Object()) {
			continue
		}
		smallest, largest := c.ledger.CardSizes()
		left := max(0, limit.Hard-limit.Used)
		if least := limit.of(pod.Wants(smallest)); least > left {
			return nil, fmt.Sprintf("%s: quota %s has %d of %d left for %s, and the pod needs %d",
				Reason, limit.Quota.Name, left, limit.Hard, limit.Resource, least)
		}
		if limit.Resource != limit.Vendor.Memory || mostMemory(pod, limit.Vendor, largest) <= left {
			continue
		}
		if i := slices.IndexFunc(budgets, func(b *abi.Budget) bool { return b.Vendor == limit.Vendor.Word }); i >= 0 {
			budgets[i].MemoryMib = min(budgets[i].MemoryMib, left)
		} else {
			budgets = append(budgets, &abi.Budget{Vendor: limit.Vendor.Word, MemoryMib: left})
		}
	}
	return budgets, ""
}

// CheckAll returns why pods of one namespace may not all have cards of those costs, or "".
func (c *Checker) CheckAll(pods []*corev1.Pod, costs []ledger.Cost) (refusal string) {
	for _, limit := range c.Limits(pods[0].Namespace) {
		var need int64
		for i, pod := range pods {
			if quotascope.Covers(limit.Quota, pod) {
				need += limit.of(costs[i].Amounts)
			}
		}
		if left := max(0, limit.Hard-limit.Used); need > left {
			return fmt.Sprintf("%s: quota %s has %d of %d left for %s, and the pods need %d",
				Reason, limit.Quota.Name, left, limit.Hard, limit.Resource, need)
		}
	}
	return ""
}

// mostMemory supposes that no init container shares a card with a later one.
func mostMemory(pod *ledger.Pod, vendor *hami.Vendor, cardMiB int64) (total int64) {
	for _, request := range pod.Requests {
		if request.From == vendor {
			total += int64(request.Count) * request.MemoryOn(&abi.Card{MemoryMib: cardMiB})
		}
	}
	return total
}
