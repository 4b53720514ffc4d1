package deviceconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

// The reasons. The first three are those of AMD's current operator.
const (
	reasonReady   = "OperatorReady"
	reasonInvalid = "ValidationError"
	reasonNoNodes = "NoMatchingNodes"

	reasonNoKMM    = "KMMNotInstalled"
	reasonFailed   = "ReconcileFailed"
	reasonProgress = "Progressing"
	reasonDeleting = "Deleting"
)

type counts struct {
	Matching  int32 `json:"nodesMatchingSelectorNumber,omitempty"`
	Desired   int32 `json:"desiredNumber,omitempty"`
	Available int32 `json:"availableNumber,omitempty"`
}

type status struct {
	Driver             counts             `json:"driver"`
	DevicePlugin       counts             `json:"devicePlugin"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

func (p *pass) report(ctx context.Context, c *config) error {
	next := c.nextStatus()
	if equality.Semantic.DeepEqual(next, c.status) || c.deleting() && len(c.GetFinalizers()) == 0 {
		return nil
	}
	c.Object["status"] = fields(&next)
	return p.live.Status().Update(ctx, c.Unstructured)
}

func (c *config) nextStatus() status {
	s := status{ObservedGeneration: c.GetGeneration(), Conditions: slices.Clone(c.status.Conditions)}
	s.Driver.Matching, s.DevicePlugin.Matching = c.selected, c.selected
	if c.module != nil {
		loader := func(name string) int32 {
			n, _, _ := unstructured.NestedInt64(c.module.Object, "status", "moduleLoader", name)
			return int32(n)
		}
		s.Driver.Desired, s.Driver.Available = loader("desiredNumber"), loader("availableNumber")
	}
	// While it cannot be replaced, the DaemonSet of an earlier spec goes on.
	for _, ds := range append(slices.Clone(c.obsolete), c.daemonSet) {
		if ds != nil && madeFor(ds) == c.id {
			s.DevicePlugin.Desired += ds.Status.DesiredNumberScheduled
			s.DevicePlugin.Available += ds.Status.NumberAvailable
		}
	}

	reason, message := c.verdict(s)
	faulty := reason != reasonReady && reason != reasonProgress && reason != reasonDeleting
	set := func(kind string, holds bool, message string) {
		condition := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: message, ObservedGeneration: s.ObservedGeneration}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&s.Conditions, condition)
	}
	set("Ready", reason == reasonReady, message)
	if !faulty {
		message = ""
	}
	set("Error", faulty, message)
	return s
}

func (c *config) verdict(s status) (reason, message string) {
	switch ds := c.daemonSet; {
	case errors.Is(c.failure, errNoKMM):
		return reasonNoKMM, errNoKMM.Error()
	case c.failure != nil:
		return reasonFailed, fmt.Sprintf("%.1000s", c.failure)
	case c.deleting():
		return reasonDeleting, cmp.Or(some(c.waits), "the device plugin and the driver are being removed")
	case c.invalid != nil:
		return reasonInvalid, fmt.Sprintf("%.1000s", c.invalid)
	case len(c.conflicts) > 0:
		return reasonInvalid, "conflict: " + some(c.conflicts) + ". A node has one device plugin, so change one of the selectors"
	case c.selected == 0:
		return reasonNoNodes, fmt.Sprintf("no node has the labels %.1000q; label some, or change the selector", labels.Set(c.spec.Selector))
	case len(c.waits) > 0:
		return reasonProgress, some(c.waits)
	case c.retiring():
		return reasonProgress, "the out-of-tree driver is being unloaded"
	case ds == nil || len(c.obsolete) > 0:
		return reasonProgress, "the device plugin is being replaced"
	case !c.spec.UseInTreeDrivers && s.Driver.Available < c.selected:
		return reasonProgress, fmt.Sprintf("Module %s has loaded the driver on %d of %d nodes", c.moduleName, s.Driver.Available, c.selected)
	case ds.Status.ObservedGeneration < ds.Generation || min(ds.Status.NumberAvailable, ds.Status.UpdatedNumberScheduled) < c.selected:
		return reasonProgress, fmt.Sprintf("DaemonSet %s/%s is not yet ready and up to date on all %d nodes", ds.Namespace, ds.Name, c.selected)
	}
	return reasonReady, "the device plugin runs on every selected node"
}

// some keeps a message short on a large cluster.
func some(notes []string) string {
	const most = 5
	if len(notes) > most {
		return fmt.Sprintf("%s; and %d more", strings.Join(notes[:most], "; "), len(notes)-most)
	}
	return strings.Join(notes, "; ")
}
