package qos

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The marks of a node under pressure, as Crane spells them.
const (
	TaintKey                               = "interference.crane.io"
	ConditionType corev1.NodeConditionType = "interference-identified"
)

func isOurs(taint corev1.Taint) bool {
	return taint.Key == TaintKey && taint.Effect == corev1.TaintEffectPreferNoSchedule
}

func tainted(node *corev1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, isOurs) }

func conditionTrue(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == ConditionType && c.Status == corev1.ConditionTrue
	})
}

// setPressure writes only what differs, the condition first.
func (c *cycle) setPressure(ctx context.Context, node *corev1.Node, pressed bool) {
	if tainted(node) == pressed && conditionTrue(node) == pressed || slices.ContainsFunc(c.Steps, func(s Step) bool { return s.Executor == Schedule }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := c.step(Schedule, !pressed, func() (err error) {
		if conditionTrue(node) != pressed {
			if node, err = c.setCondition(ctx, node.Name, pressed); err != nil {
				return err
			}
		}
		return c.setTaint(ctx, node, pressed)
	})
	if err != nil {
		c.fail(fmt.Errorf("setting the node's condition and taint: %w", err))
	}
}

func (c *cycle) setCondition(ctx context.Context, name string, pressed bool) (*corev1.Node, error) {
	condition := corev1.NodeCondition{
		Type: ConditionType, Status: corev1.ConditionFalse, Reason: restoreReason, Message: "No QoS rule is triggered",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}
	if pressed {
		condition.Status, condition.Reason, condition.Message = corev1.ConditionTrue, avoidanceReason, "A QoS rule was triggered; the node's events name it"
	}
	text, err := json.Marshal(condition)
	if err != nil {
		return nil, err
	}
	patch := fmt.Appendf(nil, `{"status":{"conditions":[%s]}}`, text)
	return c.Client.CoreV1().Nodes().Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
}

// setTaint names the version that it read, because a patch replaces the whole list.
func (c *cycle) setTaint(ctx context.Context, node *corev1.Node, pressed bool) error {
	const attempts = 3
	nodes := c.Client.CoreV1().Nodes()
	for attempt := 1; tainted(node) != pressed; attempt++ {
		taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), isOurs)
		if pressed {
			taints = append(taints, corev1.Taint{Key: TaintKey, Effect: corev1.TaintEffectPreferNoSchedule})
		}
		text, err := json.Marshal(taints)
		if err != nil {
			return err
		}
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"taints":%s}}`, node.ResourceVersion, text)
		if _, err = nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); !apierrors.IsConflict(err) || attempt == attempts {
			return err
		}
		if node, err = nodes.Get(ctx, node.Name, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	return nil
}
