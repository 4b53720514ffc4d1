package deploy

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

// submit creates pods in the background, also while the API server is away.
func (c *cluster) submit(from, to int) {
	var workers sync.WaitGroup
	var next atomic.Int64
	next.Store(int64(from))
	for range 16 {
		workers.Go(func() {
			for i := next.Add(1); i <= int64(to); i = next.Add(1) {
				for c.t.Context().Err() == nil {
					_, err := c.CoreV1().Pods(metav1.NamespaceDefault).Create(c.t.Context(), testkit.Pod(fmt.Sprint("pod-", i), fifth), metav1.CreateOptions{})
					if err == nil || apierrors.IsAlreadyExists(err) {
						break
					}
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
	c.t.Cleanup(workers.Wait)
}

// burst submits pods, and returns as soon as some of them are bound.
func (c *cluster) burst(from, to int) { c.awaitBindings(func() { c.submit(from, to) }) }

// awaitBindings counts those from just before it calls cause.
func (c *cluster) awaitBindings(cause func()) {
	const some = 200
	changes := c.watchPods("spec.nodeName!=")
	defer changes.Stop()
	cause()
	for bound := 0; bound < some; {
		select {
		case change, open := <-changes.ResultChan():
			require.True(c.t, open, "the watch failed")
			if change.Type == watch.Added {
				bound++
			}
		case <-time.After(2 * time.Minute):
			c.t.Fatalf("only %d pods were bound", bound)
		}
	}
}

// waiting counts the pods up to a number that are not bound, or do not exist yet. It counts all if it cannot tell.
func (c *cluster) waiting(of int) int {
	time.Sleep(500 * time.Millisecond) // A list of thousands would slow the scheduler if asked for all the time.
	list, err := metadata.NewForConfigOrDie(c.Config).Resource(corev1.SchemeGroupVersion.WithResource("pods")).
		List(c.t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName!="})
	if err != nil {
		return of
	}
	return of - len(list.Items)
}

func (c *cluster) lease() coordinationv1.LeaseSpec {
	var lease *coordinationv1.Lease
	stock.Eventually(c.t, "the lease exists", func() bool {
		var err error
		lease, err = c.CoordinationV1().Leases(stock.Namespace).Get(c.t.Context(), "inlay", metav1.GetOptions{})
		return err == nil
	})
	return lease.Spec
}

// awaitTakeOver is called just after the leader has stopped.
func (c *cluster) awaitTakeOver(standby *stock.Process, of int) {
	stopped, waiting := time.Now(), c.waiting(of)
	require.Positive(c.t, waiting, "the fault came too late to matter")
	last := c.lease()
	var next coordinationv1.LeaseSpec
	standby.Await(c.t, "the standby leads", func() bool { next = c.lease(); return *next.HolderIdentity != *last.HolderIdentity })
	lasts := time.Duration(*last.LeaseDurationSeconds) * time.Second
	late := next.AcquireTime.Sub(last.RenewTime.Add(lasts))
	require.Positive(c.t, late, "two schedulers held the lease")
	c.t.Logf("with %d pods waiting, the standby led after %.1f s, which is %.1f s after the lease of %v ran out",
		waiting, next.AcquireTime.Sub(stopped).Seconds(), late.Seconds(), lasts)
}

type replicas struct {
	*cluster
	all []*stock.Process
}

// revive does what a kubelet would. A leader exits whenever it cannot renew its lease, also on a slow machine.
func (r replicas) revive() {
	for _, replica := range r.all {
		if replica.Ended() {
			replica.Restart(r.t)
			r.awaitCandidate(replica)
		}
	}
}

func (r replicas) roles() (leader, standby *stock.Process) {
	var at int
	stock.Eventually(r.t, "a replica leads", func() bool {
		r.revive()
		at = slices.IndexFunc(r.all, func(p *stock.Process) bool { return bytes.Contains(p.Log(), []byte("Successfully acquired lease")) })
		return at >= 0
	})
	return r.all[at], r.all[1-at]
}

func (r replicas) awaitBound(pods int) {
	// Each step has the whole deadline.
	for left := pods; left > 0; {
		before := left
		stock.Eventually(r.t, "more pods are bound", func() bool { r.revive(); left = r.waiting(pods); return left < before })
	}
}

// The cluster has room for exactly these pods, so a card that is given out twice or held for nobody shows.
func TestNothingIsDoubleBookedOrLostWhenTheLeaderOrTheAPIServerFails(t *testing.T) {
	const nodeCount, pods = 250, 5000
	c := newCluster(t, "--set=nodeSelector=")
	var nodes []*corev1.Node
	for i := range nodeCount {
		node := testkit.Node(fmt.Sprintf("node-%03d", i), "T4", 4)
		if i%5 == 0 {
			node.Annotations[hami.HandOverKey] = string(hami.HandOverAgent)
		}
		_, err := c.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		require.NoError(t, err)
		nodes = append(nodes, node)
	}
	stopPlugins := c.devicePlugins()
	both := replicas{c, []*stock.Process{c.scheduler("--no-events"), c.scheduler("--no-events")}}

	t.Log("the leader is killed")
	c.burst(0, 1500)
	leader, standby := both.roles()
	leader.Stop()
	c.awaitTakeOver(standby, 1500)
	both.awaitBound(1500)

	t.Log("the leader is frozen, and resumes while the standby binds")
	c.burst(1500, 3200)
	leader, standby = both.roles()
	require.NoError(t, leader.Signal(syscall.SIGSTOP))
	c.awaitBindings(func() { c.awaitTakeOver(standby, 3200) })
	require.NoError(t, leader.Signal(syscall.SIGCONT))
	stock.Eventually(t, "the old leader gives up", leader.Ended)
	requireNothingForbidden(t, leader)
	both.awaitBound(3200)

	t.Log("the API server is killed and started again")
	c.burst(3200, pods)
	c.apiServer.Stop()
	killed := time.Now()
	stopPlugins()
	c.apiServer.Restart(t)
	c.apiServer.Await(t, "the API server is ready", func() bool { return c.Ready(t) })
	back := time.Now()
	c.devicePlugins()
	both.awaitBound(pods)
	t.Logf("it was away for %.1f s, and all pods were bound %.1f s later", back.Sub(killed).Seconds(), time.Since(back).Seconds())

	auditor, all := audit.New(nodes, true), c.pods()
	require.Len(t, all, pods)
	for _, pod := range all {
		require.NotEmpty(t, pod.Spec.NodeName)
		auditor.Observe(&pod, false)
	}
	require.Empty(t, auditor.Violations)
}
