package qos

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// holds reports whether a container's quota is still Inlay's doing. systemd rounds up to a hundredth of a core.
func (l Lowering) holds(container *Container) bool {
	wrote := func(quota int64) bool {
		return quota != abi.NoQuota && quota <= container.Quota && container.Quota <= quota+container.Period/100
	}
	return abi.QuotaBelow(container.Quota, l.Original) && (wrote(l.To) || l.From != l.Original && wrote(l.From))
}

// forgetChanged drops the records of containers that are back at their original quota, have restarted, or were
// given another quota by someone else, as in a resize.
func (c *cycle) forgetChanged() {
	maps.DeleteFunc(c.State.Lowered, func(id string, record Lowering) bool {
		use := c.sample.uses[record.Pod]
		return use != nil && slices.ContainsFunc(use.Containers, func(container *Container) bool {
			return container.Name == record.Container && (container.ID != id || !record.holds(container))
		})
	})
}

// restoreOrphans gives their original quotas back to the containers that no rule may throttle any more.
func (c *cycle) restoreOrphans(ctx context.Context) {
	if len(c.State.Lowered) == 0 {
		return
	}
	for _, pod := range c.sample.Pods {
		use, allowed := c.sample.Use(pod), c.allowed(pod)
		if use == nil || slices.ContainsFunc(c.rules, func(r crane.ActiveRule) bool {
			return !r.Preview && r.Action.Throttles && slices.Contains(allowed, r.ActionName)
		}) {
			continue
		}
		for _, container := range use.Containers {
			if record, lowered := c.State.Lowered[container.ID]; lowered && c.write(ctx, pod, container, record.Original) {
				container.Quota = record.Original
			}
		}
	}
}

// setQuotas returns false if the plugin must be asked again.
func (c *cycle) setQuotas(ctx context.Context, quotas []*abi.QosQuota) bool {
	type change struct {
		*abi.QosQuota
		container *Container
	}
	var changes []change
	for _, quota := range quotas {
		pod := c.pods[quota.Pod]
		container := c.sample.Use(pod).Containers[quota.Container]
		record, lowered := c.State.Lowered[container.ID]
		if !lowered {
			record = Lowering{Pod: pod.UID, Container: container.Name, Original: container.Quota}
		}
		if abi.QuotaBelow(record.Original, quota.QuotaUs) {
			quota.QuotaUs = record.Original
		}
		if quota.QuotaUs != container.Quota && !c.written[container] {
			record.From, record.To = container.Quota, quota.QuotaUs
			c.State.Lowered[container.ID], changes = record, append(changes, change{quota, container})
		}
	}
	if len(changes) == 0 {
		return true
	}
	if err := c.save(); err != nil {
		c.fail(err)
		return true
	}
	done := true
	for _, change := range changes {
		if !c.write(ctx, c.pods[change.Pod], change.container, change.QuotaUs) {
			c.query.Pods[change.Pod].Containers[change.Container].Refused, done = true, false
		}
	}
	return done
}

func (c *cycle) write(ctx context.Context, pod *corev1.Pod, container *Container, quota int64) bool {
	c.written[container] = true
	err := c.step(Throttle, abi.QuotaBelow(container.Quota, quota), func() error { return c.Machine.SetQuota(ctx, container, quota) })
	if err != nil {
		c.fail(fmt.Errorf("setting the CPU quota of container %s of pod %s/%s: %w", container.Name, pod.Namespace, pod.Name, err))
		return false
	}
	switch record := c.State.Lowered[container.ID]; {
	case quota == record.Original:
		delete(c.State.Lowered, container.ID)
		c.Events.Eventf(pod, nil, corev1.EventTypeNormal, "CPURestored", "Restore", "Container %s has its CPU quota back", container.Name)
	case container.Quota == record.Original:
		c.Events.Eventf(pod, nil, corev1.EventTypeWarning, "CPUThrottled", "Throttle", "Container %s is throttled while the node is under pressure", container.Name)
	}
	return true
}
