package guest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Quota returns an answer that has an admission for each claim, and victims if there is an eviction. The plugin
// gets more fuel for knowing many quotas.
func (p *Plugin) Quota(query *abi.QuotaQuery, quotas int) (*abi.Answer, error) {
	const quotasPerItem = 10
	answer, err := p.call(abi.Op_OP_QUOTA, query, len(query.Claims)+len(query.Eviction.GetCandidates())+quotas/quotasPerItem)
	if err == nil {
		err = cmp.Or(checkAdmissions(answer.Admissions, len(query.Claims)), checkStatuses(answer.Statuses))
	}
	if ranks := len(answer.GetClaimRanks()); err == nil && ranks != 0 && ranks != len(query.Claims) {
		err = fmt.Errorf("it gave %d ranks for %d claims", ranks, len(query.Claims))
	}
	if err == nil && query.Eviction != nil {
		answer.Victims = cmp.Or(answer.Victims, &abi.Victims{})
		err = checkVictims(answer.Victims, len(query.Eviction.Candidates))
	}
	if err != nil {
		return nil, p.Fault(err)
	}
	return answer, nil
}

func checkAdmissions(admissions []*abi.Admission, claims int) error {
	if len(admissions) != claims {
		return fmt.Errorf("it gave %d admissions for %d claims", len(admissions), claims)
	}
	for _, admission := range admissions {
		if abi.Refusal_name[int32(admission.Refusal)] == "" {
			return fmt.Errorf("it gave the unknown refusal %d", admission.Refusal)
		}
		admission.Reason = cmp.Or(PlainText(admission.Reason, maxLongTextBytes), "Insufficient quotas")
	}
	return nil
}

func checkVictims(victims *abi.Victims, candidates int) error {
	open := make([]bool, candidates)
	for _, i := range victims.Eligible {
		if i >= uint32(candidates) || open[i] {
			return fmt.Errorf("it named victim %d twice, or among only %d candidates", i, candidates)
		}
		open[i] = true
	}
	for _, i := range victims.Chosen {
		if i >= uint32(candidates) || !open[i] {
			return fmt.Errorf("it chose victim %d twice, or without finding it eligible", i)
		}
		open[i] = false
	}
	return nil
}

// checkStatuses guards what is written to the API and to metrics.
func checkStatuses(statuses []*abi.QuotaStatus) error {
	const mostResources, longestName = 256, 317
	for _, s := range statuses {
		for _, list := range [][]*abi.Amount{
			s.Runtime, s.ScaledMin, s.Request, s.ChildRequest, s.Used, s.NonPreemptibleRequest, s.NonPreemptibleUsed, s.Guaranteed, s.Allocated,
		} {
			if len(list) > mostResources || slices.ContainsFunc(list, func(a *abi.Amount) bool {
				return a.Value < 0 || a.Resource == "" || a.Resource != PlainText(a.Resource, longestName)
			}) {
				return errors.New("it reported a negative amount, a malformed resource name or more than 256 resources")
			}
		}
	}
	return nil
}
