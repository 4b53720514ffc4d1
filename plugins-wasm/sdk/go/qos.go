package sdk

import (
	"cmp"
	"errors"
	"slices"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The records of the qos role; package abi documents their fields.
type (
	// QosQuery is one node at one moment.
	QosQuery = abi.QosQuery
	// Sample is the current value of one series.
	Sample = abi.Sample
	// QosRule is a watermark, with the action to take above it.
	QosRule = abi.QosRule
	// QosPod is a pod and what it uses.
	QosPod = abi.QosPod
	// QosClass is a pod's class in Kubernetes. Higher is more important.
	QosClass = abi.QosClass
	// QosContainer is a container and its CPU quota.
	QosContainer = abi.QosContainer
	// CardUse is a pod's part in a card.
	CardUse = abi.CardUse
	// QosPlan answers a QosQuery. The zero QosPlan lifts the taint and does nothing else.
	QosPlan = abi.QosPlan
	// RuleStatus is what the plugin makes of a rule. It becomes events and metrics.
	RuleStatus = abi.RuleStatus
	// QosEviction names a pod to evict.
	QosEviction = abi.QosEviction
	// QosQuota sets a container's CPU quota.
	QosQuota = abi.QosQuota
)

// The kinds of QosClass.
const (
	ClassBestEffort = abi.QosClass_QOS_CLASS_BEST_EFFORT
	ClassBurstable  = abi.QosClass_QOS_CLASS_BURSTABLE
	ClassGuaranteed = abi.QosClass_QOS_CLASS_GUARANTEED
)

// The kinds of RuleStatus.
const (
	RuleUndecided = abi.RuleStatus_RULE_STATUS_UNDECIDED
	RuleTriggered = abi.RuleStatus_RULE_STATUS_TRIGGERED
	RuleRestored  = abi.RuleStatus_RULE_STATUS_RESTORED
)

// CPU quotas, in microseconds.
const (
	// NoQuota is no limit.
	NoQuota = abi.NoQuota
	// MinQuota is the least that may be set.
	MinQuota = abi.MinQuota
)

// QuotaBelow reports whether the CPU quota a is tighter than b.
func QuotaBelow(a, b int64) bool { return abi.QuotaBelow(a, b) }

// A Planner has the qos role, and replaces the built-in qos plugin. It may also be a [Configurer].
type Planner interface {
	// Plan is called once for each sample of a node, and again whenever part of the plan has failed. What it must
	// remember goes in the plan's State, which comes back with the next sample. Statuses may be left empty.
	Plan(query *QosQuery) *QosPlan
}

// RegisterQos is [Register] for the qos role.
func RegisterQos(manifest Manifest, planner Planner) {
	registered = newPlannerServer(&manifest, planner)
}

func newPlannerServer(manifest *Manifest, planner Planner) server {
	manifest.Roles = []abi.Role{abi.Role_ROLE_QOS}
	configurer, _ := planner.(Configurer)
	return server{manifest: manifest, planner: planner, configurer: configurer}
}

func (s *server) plan(request []byte, answer *abi.Answer) error {
	if s.planner == nil {
		return errors.New("this plugin does not have the qos role")
	}
	var query abi.QosQuery
	if err := query.UnmarshalVTUnsafe(slices.Clone(request)); err != nil {
		return err
	}
	answer.Plan = s.planFor(&query)
	return nil
}

func (s *server) planFor(query *QosQuery) *QosPlan {
	plan := cmp.Or(s.planner.Plan(query), &QosPlan{})
	if len(plan.Statuses) == 0 {
		plan.Statuses = make([]RuleStatus, len(query.Rules))
	}
	return plan
}
