// Package alert tells a node, and the pods on a card, when that card fails.
package alert

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/agent/internal/allocate"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
)

const unhealthy, recovered = "DeviceUnhealthy", "DeviceHealthy"

// An Alerter writes one event for each failure and reader. It is not safe for concurrent use.
type Alerter struct {
	Events  events.EventRecorder
	Tenants func(context.Context) ([]allocate.Tenant, error)

	failed map[string]bool
	told   map[tenancy]bool
}

type tenancy struct {
	pod  types.UID
	card string
}

// Check writes the events that are due.
func (a *Alerter) Check(ctx context.Context, node *corev1.Node, cards inventory.Inventory) error {
	failed := map[string]bool{}
	for _, card := range cards {
		switch id := card.Entry.ID; {
		case !card.Entry.Healthy:
			if failed[id] = true; !a.failed[id] {
				klog.FromContext(ctx).Info("A card is unhealthy", "card", id, "cause", card.Problem())
				a.Events.Eventf(node, nil, corev1.EventTypeWarning, unhealthy, action(id), "card %s takes no new pods: %s", id, card.Problem())
			}
		case a.failed[id]:
			klog.FromContext(ctx).Info("A card is healthy again", "card", id)
			a.Events.Eventf(node, nil, corev1.EventTypeNormal, recovered, action(id), "card %s is healthy again", id)
		}
	}
	a.failed = failed

	tenants, err := a.Tenants(ctx)
	told := map[tenancy]bool{}
	for _, tenant := range tenants {
		problem := "it was removed or repartitioned"
		if card := cards.Find(tenant.CardID); card != nil {
			problem = card.Problem()
		}
		key := tenancy{tenant.Pod.UID, tenant.CardID}
		if problem == "" || told[key] {
			continue
		}
		if told[key] = true; !a.told[key] {
			a.Events.Eventf(tenant.Pod, nil, corev1.EventTypeWarning, unhealthy, action(key.card), "the pod's card %s has failed: %s", key.card, problem)
		}
	}
	if a.told = told; len(failed) == 0 {
		return nil
	}
	return err
}

// action names the card, since events that differ only in their note are merged into the first.
func action(card string) string { return "Check " + card }
