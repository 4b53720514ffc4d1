package scheduler

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/watches"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// detachedLedger hears only what a test tells it.
func detachedLedger(selector labels.Set) *ledger.Ledger {
	return ledger.New(ledger.Options{
		Vendors: hami.DefaultVendors(), Selector: selector.AsSelector(),
		Serves: func(*corev1.Pod) bool { return true }, Matters: func(_, _ *corev1.Node) bool { return false },
		NodeFreed: func(string) {}, QuotaFreed: func(string) {},
	})
}

func quarterOfACard(name string) *corev1.Pod {
	return holding(Pod(name, GPU(1, 6000, 10)), "n", nvidiaKey, "GPU-a,NVIDIA,6000,10:;")
}

func TestANewLeaderWaitsUntilItsLedgerHasTheLastLeadersPods(t *testing.T) {
	r, l := newRig(t), detachedLedger(nil)
	r.create(quarterOfACard("late"), quarterOfACard("gone"), Pod("waiting", GPU(1, 1, 1)))
	watched, held := watches.New(r.client), func(pod types.UID) bool { return l.PlacedPod(pod) != nil }
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, watched.AwaitBoundPods(brief, held), context.DeadlineExceeded)

	l.SetPod(r.pod("late"))
	patient, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	done := make(chan error)
	go func() { done <- watched.AwaitBoundPods(patient, held) }()
	time.Sleep(100 * time.Millisecond) // Usually the pod has been listed by now, and either order must work.
	r.remove("gone")
	require.NoError(t, <-done)
}

func TestAShareOfACardThatInlayCannotGiveOutStillCountsAsAShare(t *testing.T) {
	for name, test := range map[string]struct {
		selector labels.Set
		slots    string
		counted  bool
	}{
		"another scheduler's node": {labels.Set{"ours": "true"}, "10", true},
		"a restarting plugin":      {nil, "0", false},
	} {
		t.Run(name, func(t *testing.T) {
			l, node, pod := detachedLedger(test.selector), Registered("n", hal.NVIDIA, a10), quarterOfACard("p")
			node.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse(test.slots)
			l.SetNode(node)
			l.SetPod(pod)
			require.EqualValues(t, 250, l.PlacedPod(pod.UID).Cost.Milli)
			require.Empty(t, l.Node("n").Cards)
			require.Equal(t, test.counted, !ledger.Broken(l.Node("n").AllCards()[0]))
		})
	}
}
