package scheduler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/metrics/testutil"
	"k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

func rogue(name, how string) *corev1.Pod {
	pod := Pod(name, GPU(1, 0, -1))
	pod.Labels["rogue"] = how
	return pod
}

func TestAMisbehavingModuleHarmsNothing(t *testing.T) {
	node := Node("n", "T4", 32)
	node.Labels["declared"] = "yes"
	r := newRig(t, node)
	r.options.Plugins, r.options.NoEvents = []string{wasmtest.Build(t, "internal/testing/wasmtest/rogue")}, false
	r.start()
	r.placed(rogue("first", ""))
	for how, says := range map[string]string{
		"loop":    "plugin rogue failed: it ran out of fuel",
		"sleep":   "plugin rogue failed: it ran out of fuel",
		"recurse": "plugin rogue failed: it ran out of fuel",
		"panic":   `plugin rogue failed: it trapped (unreachable) after printing "panic: the policy is broken"`,
		"exit":    "plugin rogue failed: it trapped (it exited with status 3)",
		"grow":    "plugin rogue failed: it ran out of memory (the limit is 256 MiB)",
		"nan":     "plugin rogue failed: it gave the score NaN",
		"full":    "plugin rogue failed: it named card 0 of node n, which has too little memory free",
		"missing": "plugin rogue failed: it named card 32, but node n has 32 cards",
		"garble":  "100%d sure  [31m\uFFFDxxx",
		"snoop":   "file=false env=0 pod= node= labels=1",
	} {
		r.refused(rogue(how, how), says)
		r.awaitEvent("FailedScheduling", says)
		r.placed(rogue("after-"+how, ""))
		r.remove(how)
	}
	r.audit()
}

func (r *rig) audit() {
	r.t.Helper()
	var nodes []*corev1.Node
	for _, node := range r.core.Ledger.Nodes() {
		nodes = append(nodes, r.node(node.Object.Name))
	}
	auditor := audit.New(nodes, true)
	for _, pod := range r.list() {
		auditor.Observe(&pod, false)
	}
	require.Empty(r.t, auditor.Violations)
}

func TestAScorePluginRefusesAndAttracts(t *testing.T) {
	const inlet = "example.com/inlet-celsius"
	r := newRig(t)
	for name, celsius := range map[string]string{"a-hot": "40", "b-warm": "30", "c-cool": "18"} {
		node := Node(name, "T4", 1)
		node.Labels[inlet] = celsius
		r.addNode(node)
	}
	r.options.Plugins = []string{wasmtest.Build(t, "examples/coolest")}
	r.start()
	require.Equal(t, "c-cool", r.placed(Pod("first", GPU(1, 0, -1))).Spec.NodeName)
	require.Equal(t, "b-warm", r.placed(Pod("second", GPU(1, 0, -1))).Spec.NodeName)
	r.refused(Pod("third", GPU(1, 0, -1)), "1 InletTooHot (plugin coolest)")

	cooled := r.node("a-hot")
	cooled.Labels[inlet] = "20"
	_, err := r.client.CoreV1().Nodes().Update(t.Context(), cooled, metav1.UpdateOptions{})
	require.NoError(t, err)
	require.Equal(t, "a-hot", r.bound("third").Spec.NodeName)
}

func TestCardsAreKeptUntilABindingsOutcomeIsKnown(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1))
	var sent atomic.Int32
	var landLate func() error
	r.client.AroundBind = func(binding *corev1.Binding, apply func() error) error {
		if binding.Name != "doubtful" {
			return apply()
		}
		if sent.Load() == 0 {
			landLate = apply
		}
		sent.Add(1)
		return apierrors.NewTimeoutError("no answer", 0)
	}
	r.start()
	r.create(Pod("doubtful", GPU(1, 0, -1)))
	r.eventually("the Binding and its repeats", func() bool { return sent.Load() == 4 })
	r.refused(Pod("next", GPU(1, 0, -1)), "CardInsufficientMemory")
	require.NoError(t, landLate())
	r.bound("doubtful")
	r.audit()
}

func TestARefusedBindingFreesItsCards(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1))
	r.client.AroundBind = func(binding *corev1.Binding, apply func() error) error {
		if binding.Name == "denied" {
			return apierrors.NewForbidden(corev1.Resource("pods"), binding.Name, errors.New("a webhook says no"))
		}
		return apply()
	}
	r.start()
	r.refused(Pod("denied", GPU(1, 0, -1)), "a webhook says no")
	r.create(Pod("next", GPU(1, 0, -1)))
	r.bound("next")
}

func TestWritesAreBoundedAndHoldBackTheQueue(t *testing.T) {
	r := newRig(t, Node("n1", "T4", 4), Node("n2", "T4", 4))
	var inFlight, most atomic.Int32
	release := make(chan struct{})
	r.client.AroundBind = func(_ *corev1.Binding, apply func() error) error {
		now := inFlight.Add(1)
		defer inFlight.Add(-1)
		for old := most.Load(); now > old && !most.CompareAndSwap(old, now); old = most.Load() {
		}
		<-release
		return apply()
	}
	r.options.MaxWrites = 3
	r.start()
	// A decision counts as queued once its goroutine has reached the writer, so each is given the time to.
	for i := range 200 {
		r.create(Pod(fmt.Sprint("p", i), Want{}))
		time.Sleep(5 * time.Millisecond)
	}
	inLine := func() (pods int) {
		r.onLoop(func() { pods = r.core.Pending().Active })
		return pods
	}
	r.eventually("three writes, with most pods held in the queue", func() bool { return inFlight.Load() == 3 && inLine() > 100 })
	time.Sleep(100 * time.Millisecond)
	require.Greater(t, inLine(), 100)
	close(release)
	for i := range 200 {
		r.bound(fmt.Sprint("p", i))
	}
	require.EqualValues(t, 3, most.Load())
}

// The cluster has room for exactly these pods, so any card that is lost or given twice shows.
func TestKillingTheSchedulerLosesNothing(t *testing.T) {
	r := newRig(t)
	for i := range 10 {
		r.addNode(Node(fmt.Sprint("n", i), "T4", 4))
	}
	const pods = 10 * 4 * 5
	for i := range pods {
		r.create(Pod(fmt.Sprint("p", i), GPU(1, 3072, 20)))
	}
	var mu sync.Mutex
	random, left := rand.New(rand.NewPCG(5, 5)), 0
	r.client.AroundBind = func(_ *corev1.Binding, apply func() error) error {
		mu.Lock()
		defer mu.Unlock()
		if left > 0 && apply() == nil {
			if left--; left > 0 {
				return nil
			}
		}
		// The last write lands without its answer, and the rest never leave.
		return errors.New("killed")
	}
	lives := 0
	for unbound := pods; unbound > 0; lives++ {
		writes := min(1+random.IntN(60), unbound)
		unbound -= writes
		r.prepared = func() {
			mu.Lock()
			defer mu.Unlock()
			left = writes
		}
		r.start()
		r.eventually("the kill", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return left == 0
		})
		r.stop()
		r.audit()
	}
	require.Greater(t, lives, 4)
	require.False(t, slices.ContainsFunc(r.list(), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" }))
}

func TestAFreedCardWakesOnlyAsManyPodsAsFit(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1)).virtual()
	r.start()
	r.placed(Pod("holder", GPU(1, 0, -1)))
	// This one is first in line and cannot go there, which must not leave the others asleep.
	r.refused(on("elsewhere", Pod("a-picky", GPU(1, 7000, 0))), "CardInsufficientMemory")
	for i := range 50 {
		r.refused(Pod(fmt.Sprint("p", i), GPU(1, 7000, 0)), "CardInsufficientMemory")
	}
	before := attempts(t)
	r.remove("holder")
	r.bound("p0")
	r.bound("p1")
	r.placed(Pod("marker", Want{}))
	require.EqualValues(t, 3, attempts(t)-before, "the two that fit, and the marker")
}

// attempts counts those of all schedulers in the process, and so is for tests that do not run in parallel.
func attempts(t *testing.T) uint64 {
	t.Helper()
	count, err := testutil.GetHistogramMetricCount(metrics.SchedulingAlgorithmLatency.ObserverMetric)
	require.NoError(t, err)
	return count
}

func TestASlowWriteOfOnePodsRefusalHoldsUpNoOther(t *testing.T) {
	r, release := newRig(t, Node("n", "T4", 1)), make(chan struct{})
	r.client.BeforePatchStatus = func(pod string) error {
		if pod == "slow" {
			<-release
		}
		return nil
	}
	defer close(release)
	r.start().create(Pod("slow", GPU(2, 0, -1)))
	r.refused(Pod("refused", GPU(2, 0, -1)), "NodeInsufficientDevice")
	r.placed(Pod("placed", GPU(1, 0, -1)))
}
