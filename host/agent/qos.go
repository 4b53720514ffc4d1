package agent

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/protect"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// QoSOptions configures node QoS.
type QoSOptions = protect.Options

func (a *agent) openQoS(ctx context.Context, recorder events.EventRecorder) (*protect.Protector, error) {
	o := a.options
	return protect.Open(ctx, protect.Config{
		Options: o.QoS, Client: a.client, Custom: o.CustomResources, Events: recorder, Registry: a.registry,
		NodeName: o.NodeName, ProcDir: "/proc", KubeletDir: o.KubeletDir, StateDir: o.StateDir, Cards: a.cardsInUse,
	})
}

// cardsInUse gives the cards their ids in the cluster, which are the ones that a rule's author sees.
func (a *agent) cardsInUse(ctx context.Context, sample *qos.Sample) (cards []qos.Card, err error) {
	usages, usageErr := a.backend.Usage(ctx)
	tenants, tenantsErr := a.tenants(ctx)
	pods := make(map[types.UID]*corev1.Pod, len(sample.Pods))
	for _, pod := range sample.Pods {
		pods[pod.UID] = pod
	}
	for _, known := range a.cards() {
		card := qos.Card{Device: known.Device, Usage: usages[known.ID], Shares: map[*corev1.Pod]hal.MiB{}}
		card.ID = known.Entry.ID
		for _, tenant := range tenants {
			if tenant.CardID == card.ID && !tenant.Joint {
				card.Shares[pods[tenant.Pod.UID]] += hal.MiB(tenant.MemoryMiB)
			}
		}
		cards = append(cards, card)
	}
	return cards, errors.Join(usageErr, tenantsErr)
}
