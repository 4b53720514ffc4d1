package qos

import (
	"fmt"
	"hash/crc32"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// EventSource is Crane's, which alerts may filter on.
const EventSource = "crane-agent"

const (
	avoidanceReason = "AvoidanceTriggered"
	restoreReason   = "RestoreTriggered"
)

// tell records an event on the node. Events that differ only in their note are folded into one, so the action field
// has to tell them apart.
func (c *cycle) tell(node *corev1.Node, kind, reason, about, note string) {
	// The kubelet's events have the name for a UID, and kubectl describe looks for that.
	regarding := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: types.UID(node.Name)}
	c.Events.Eventf(regarding, nil, kind, reason, fmt.Sprintf("QoS-%08x", crc32.ChecksumIEEE([]byte(about))), "%s", note)
}

func (c *cycle) tellStatuses() {
	var triggered []string
	for i, rule := range c.rules {
		action := "action " + rule.ActionName
		if rule.Preview {
			action += ", as a preview"
		}
		switch status, owed := c.Rules[i].Status, slices.Contains(c.State.Triggered, rule.Name); {
		case status == abi.RuleStatus_RULE_STATUS_TRIGGERED:
			triggered = append(triggered, rule.Name)
			c.tell(c.sample.Node, corev1.EventTypeWarning, avoidanceReason, rule.Name,
				fmt.Sprintf("%s is triggered, with %s above %d: %s", rule.Name, rule.Metric, rule.Watermark, action))
		case owed && status == abi.RuleStatus_RULE_STATUS_RESTORED:
			c.tell(c.sample.Node, corev1.EventTypeNormal, restoreReason, rule.Name, fmt.Sprintf("%s is restored: %s", rule.Name, action))
		case owed:
			triggered = append(triggered, rule.Name)
		}
	}
	c.State.Triggered = triggered
}

// tellProblems reports each once for as long as it lasts.
func (c *cycle) tellProblems(node *corev1.Node, problems []string) {
	for _, problem := range problems {
		if !slices.Contains(c.problems, problem) {
			c.tell(node, corev1.EventTypeWarning, "InvalidQOS", problem, problem)
		}
	}
	c.problems = problems
}
