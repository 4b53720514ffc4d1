package sdk

import (
	"errors"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The records of the quota role; package abi documents their fields.
type (
	// Amount is so much of a resource.
	Amount = abi.Amount
	// QuotaChanges is what has changed since the last call.
	QuotaChanges = abi.QuotaChanges
	// Capacity is what all nodes offer together.
	Capacity = abi.Capacity
	// Quota is a quota's settings.
	Quota = abi.Quota
	// Usage adds up a quota's own pods.
	Usage = abi.Usage
	// QuotaPod is a pod as quotas see it.
	QuotaPod = abi.QuotaPod
	// Claim asks whether a pod may run.
	Claim = abi.Claim
	// Admission answers a Claim. The zero Admission admits the pod.
	Admission = abi.Admission
	// Refusal is the kind of a refused Admission.
	Refusal = abi.Refusal
	// Eviction asks which of some pods may be taken.
	Eviction = abi.Eviction
	// Purpose is why pods are to be taken.
	Purpose = abi.Purpose
	// Victims answers an Eviction. The zero Victims spares all.
	Victims = abi.Victims
	// QuotaStatus holds a quota's figures.
	QuotaStatus = abi.QuotaStatus
)

// The kinds of Refusal.
const (
	RefusalNone  = abi.Refusal_REFUSAL_NONE
	RefusalShare = abi.Refusal_REFUSAL_SHARE
	RefusalLimit = abi.Refusal_REFUSAL_LIMIT
)

// The kinds of Purpose.
const (
	PurposePreempt = abi.Purpose_PURPOSE_PREEMPT
	PurposeReclaim = abi.Purpose_PURPOSE_RECLAIM
	PurposeRevoke  = abi.Purpose_PURPOSE_REVOKE
)

// A QuotaKeeper has the quota role, and replaces the built-in quota plugin. Its answers are not cached. It may
// also be a [Configurer], a [PodWatcher], a [ClaimRanker] and a [Waiver].
type QuotaKeeper interface {
	// Update is called before any question that the changes could bear on.
	Update(changes *QuotaChanges)
	// Admit says whether a pod may run. A refused pod is asked about again after each change.
	Admit(claim *Claim) Admission
	// Victims says which pods may be taken, and in what order.
	Victims(eviction *Eviction) Victims
	// Report returns the figures of every quota for which they differ from those that it last returned.
	Report() []*QuotaStatus
}

// A ClaimRanker is a [QuotaKeeper] with a say in which model of card a pod gets. A pod that could get several models that
// quotas count has a claim for each.
type ClaimRanker interface {
	// Rank is lower for a claim that is to be tried sooner.
	Rank(claim *Claim) uint32
}

// A Waiver is a [QuotaKeeper] that spares the host from asking about each pod of a quota that has no limit.
type Waiver interface {
	// Unbounded reports whether every claim in a quota is admitted, whatever is in use, until some quota's settings change.
	Unbounded(quota string) bool
}

// RegisterQuota is [Register] for the quota role.
func RegisterQuota(manifest Manifest, keeper QuotaKeeper) {
	registered = newServer(&manifest, nil, keeper)
}

// AmountOf returns a resource's value in a list, and whether the list has it.
func AmountOf(amounts []*Amount, resource string) (value int64, listed bool) {
	for _, amount := range amounts {
		if amount.Resource == resource {
			return amount.Value, true
		}
	}
	return 0, false
}

func (s *server) keep(request []byte, answer *abi.Answer) error {
	if s.keeper == nil {
		return errors.New("this plugin does not have the quota role")
	}
	var query abi.QuotaQuery
	if err := s.decoder.query(slices.Clone(request), &query); err != nil {
		return err
	}
	if query.Changes != nil {
		s.keeper.Update(query.Changes)
	}
	for _, claim := range query.Claims {
		admission := s.keeper.Admit(claim)
		answer.Admissions = append(answer.Admissions, &admission)
	}
	if ranker, ranks := s.keeper.(ClaimRanker); ranks && len(query.Claims) > 1 && !query.Claims[0].Quiet {
		for _, claim := range query.Claims {
			answer.ClaimRanks = append(answer.ClaimRanks, ranker.Rank(claim))
		}
	}
	if waiver, waives := s.keeper.(Waiver); waives && len(query.Claims) > 0 {
		answer.Unbounded = waiver.Unbounded(query.Claims[0].Pod.GetQuota())
	}
	if query.Eviction != nil {
		victims := s.keeper.Victims(query.Eviction)
		answer.Victims = &victims
	}
	if query.Report {
		answer.Statuses = s.keeper.Report()
	}
	return nil
}
