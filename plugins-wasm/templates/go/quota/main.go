// This Inlay plugin holds each quota's own pods to its max, and evicts none. It replaces the built-in quota plugin.
package main

import (
	"fmt"
	"maps"
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func init() { sdk.RegisterQuota(sdk.Manifest{Name: "my-plugin", Version: "0.1.0"}, newPolicy()) }

type policy struct {
	quotas  map[string]*sdk.QuotaStatus
	changed map[string]bool
}

func newPolicy() *policy { return &policy{map[string]*sdk.QuotaStatus{}, map[string]bool{}} }

func (p *policy) change(name string) *sdk.QuotaStatus {
	if p.changed[name] = true; p.quotas[name] == nil {
		p.quotas[name] = &sdk.QuotaStatus{Quota: name}
	}
	return p.quotas[name]
}

// Update brings only what has changed. A new instance is sent everything.
func (p *policy) Update(changes *sdk.QuotaChanges) {
	for _, name := range changes.Removed {
		delete(p.quotas, name)
		delete(p.changed, name)
	}
	for _, quota := range changes.Quotas {
		p.change(quota.Name).Runtime = quota.Max
	}
	for _, usage := range changes.Usage {
		status := p.change(usage.Quota)
		status.Used, status.Request = usage.Used, usage.Request
	}
}

func (p *policy) Admit(claim *sdk.Claim) sdk.Admission {
	quota := p.quotas[claim.Pod.Quota]
	for _, limit := range quota.GetRuntime() {
		sum := func(pods ...*sdk.QuotaPod) (total float64) {
			for _, pod := range pods {
				if amount, _ := sdk.AmountOf(pod.Amounts, limit.Resource); pod.Quota == quota.Quota {
					total += float64(amount)
				}
			}
			return total
		}
		used, _ := sdk.AmountOf(quota.Used, limit.Resource)
		if wanted := sum(claim.Pod); wanted > 0 && float64(used)+wanted+sum(claim.With...)-sum(claim.Without...) > float64(limit.Value) {
			return sdk.Admission{Refusal: sdk.RefusalLimit, Reason: fmt.Sprintf("quota %s has too little %s left", quota.Quota, limit.Resource)}
		}
	}
	return sdk.Admission{}
}

func (*policy) Victims(*sdk.Eviction) sdk.Victims { return sdk.Victims{} }

func (p *policy) Report() (statuses []*sdk.QuotaStatus) {
	for _, name := range slices.Sorted(maps.Keys(p.changed)) {
		statuses = append(statuses, p.quotas[name])
	}
	clear(p.changed)
	return statuses
}

// A module's main function never runs.
func main() {}
