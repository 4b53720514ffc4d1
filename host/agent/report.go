package agent

import (
	"context"
	"errors"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/agent/internal/alert"
	"github.com/inlay-scheduler/inlay/host/agent/internal/publish"
)

const roundTimeout, withdrawalTimeout = 30 * time.Second, 5 * time.Second

var roundBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: 30 * time.Second, Steps: math.MaxInt}

// report brings the node and its pods up to date whenever something has changed. When ctx ends it withdraws the cards.
func (a *agent) report(ctx context.Context) {
	log := klog.FromContext(ctx)
	publisher := &publish.Publisher{Nodes: a.client.CoreV1().Nodes(), NoLabels: a.options.NoLabels}
	alerter := &alert.Alerter{Events: a.events, Tenants: a.tenants}
	// A registration, and a mark on a pod, both ask the scheduler for more pods.
	<-a.plugins.Tried()
	var again <-chan time.Time
	for backoff := roundBackoff; ; {
		select {
		case <-ctx.Done():
			if err := a.withdraw(ctx, publisher); err != nil {
				log.Error(err, "Cannot withdraw the cards; new pods may be sent here until the kubelet reports them gone")
			}
			return
		case <-a.stale:
		case <-again:
		}
		if err := a.round(ctx, publisher, alerter); err != nil && ctx.Err() == nil {
			delay := backoff.Step()
			log.Error(err, "Cannot update the cluster; trying again", "after", delay)
			again = time.After(delay)
		} else {
			again, backoff = nil, roundBackoff
		}
	}
}

func (a *agent) round(ctx context.Context, publisher *publish.Publisher, alerter *alert.Alerter) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	status, node, cards, ds := *a.status.Load(), a.cluster.Object(), a.cards(), *a.serving.Load()
	// A kubelet that comes back fails the pods that were sent meanwhile, if it sees them before it sees the plugins.
	err := publisher.Publish(ctx, node, cards, status, ds.listings(), a.plugins.Lost())
	for vendor, d := range ds {
		if d.dropCount && err == nil {
			err = publisher.DropCount(ctx, node, vendor.Count)
		}
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = nil // The node's next version starts another round.
	}
	return errors.Join(err, a.allocator.Settle(ctx, node), alerter.Check(ctx, node, cards))
}

func (a *agent) withdraw(ctx context.Context, publisher *publish.Publisher) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawalTimeout)
	defer cancel()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := publisher.Nodes.Get(ctx, a.options.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return publisher.Publish(ctx, node, a.cards(), *a.status.Load(), a.serving.Load().listings(), true)
	})
}
