package scheduler

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// hamiNode is a node as HAMi's own device plugin leaves it.
func hamiNode(name string) *corev1.Node {
	node := Node(name, "A10", 4)
	delete(node.Annotations, hami.KWOKKey)
	delete(node.Annotations, hami.HandOverKey)
	return node
}

func (r *rig) lock(node string) hami.Lock {
	lock, _ := hami.ParseLock(r.node(node).Annotations[hami.LockKey])
	return lock
}

// allocating returns the one pod that waits for a node's device plugin.
func (r *rig) allocating(node string) (name string) {
	r.t.Helper()
	r.eventually("a pod for the plugin of "+node, func() bool {
		for _, pod := range r.list() {
			if pod.Spec.NodeName == node && pod.Annotations[hami.BindPhaseKey] == hami.PhaseAllocating {
				require.Empty(r.t, name, "two pods are in flight on %s", node)
				name = pod.Name
			}
		}
		return name != ""
	})
	return name
}

func served(pod *corev1.Pod) { pod.Annotations[hami.BindPhaseKey] = hami.PhaseSuccess }

func TestFortyPodsQueueForOneNodeWhileOthersGoOn(t *testing.T) {
	agent := Node("agent", "A10", 4)
	agent.Annotations[hami.HandOverKey] = string(hami.HandOverAgent)
	r := newRig(t, hamiNode("hami"), agent, hamiNode("other"))
	r.options.MaxWrites = 2
	r.client.AroundBind = func(binding *corev1.Binding, apply func() error) error {
		if binding.Target.Name == "hami" && binding.Annotations[hami.NodeKey] != "" {
			assert.Equal(t, binding.Name, r.lock("hami").Pod, "the lock names the pod before it is bound")
		}
		return apply()
	}
	for i := range 40 {
		r.create(on("hami", Pod(fmt.Sprint("h", i), GPU(1, 1000, 5))), on("agent", Pod(fmt.Sprint("a", i), GPU(1, 1000, 5))))
	}
	r.start()
	r.allocating("hami")
	r.placed(on("other", Pod("elsewhere", GPU(1, 1000, 5))))
	r.placed(on("hami", Pod("no-cards", Want{})))

	for i := range 40 {
		for _, node := range []string{"hami", "agent"} {
			name := r.allocating(node)
			if i == 20 {
				r.remove(name) // Its lock stays behind.
				continue
			}
			r.update(name, served)
			if node == "hami" {
				require.Equal(t, "hami", r.pod(name).Labels[hami.NodeKey])
				r.annotate(node, hami.LockKey, "")
			}
		}
	}
	require.NotContains(t, r.node("agent").Annotations, hami.LockKey)
}

func TestWhichLocksAreTakenOver(t *testing.T) {
	at := func(age time.Duration) string { return time.Now().Add(-age).UTC().Format(time.RFC3339) }
	taken := map[string]string{
		"expired": at(301*time.Second) + ",default,holder-live", "gone": at(0) + ",default,nobody", "malformed": "locked!",
		"old-form-expired": at(301 * time.Second), "moved": at(0) + ",default,holder-live", "own": at(0) + ",default,own",
	}
	kept := map[string]string{"live": at(time.Minute) + ",default,holder-live", "old-form": at(time.Minute)}
	r := newRig(t)
	r.create(holding(Pod("holder-live", Want{}), "live", "", ""))
	for _, locks := range []map[string]string{kept, taken} {
		for name, lock := range locks {
			node := hamiNode(name)
			node.Annotations[hami.LockKey] = lock
			r.addNode(node)
			r.create(on(name, Pod(name, GPU(1, 1, 1))))
		}
	}
	r.start()
	for name := range taken {
		r.bound(name)
		require.Equal(t, name, r.lock(name).Pod)
	}
	for name, lock := range kept {
		require.Empty(t, r.pod(name).Spec.NodeName)
		require.Equal(t, lock, r.node(name).Annotations[hami.LockKey])
		r.annotate(name, hami.LockKey, "")
		r.bound(name)
	}
}

func TestAFailedBindingReleasesTheLock(t *testing.T) {
	r := newRig(t, hamiNode("n"))
	r.options.NoEvents = false
	r.client.AroundBind = func(*corev1.Binding, func() error) error {
		return apierrors.NewForbidden(corev1.Resource("pods"), "p", errors.New("a webhook says no"))
	}
	r.configYAML = "podInitialBackoffSeconds: 600\npodMaxBackoffSeconds: 600"
	r.start()
	r.refused(Pod("p", GPU(1, 1, 1)), "a webhook says no")
	require.NotContains(t, r.node("n").Annotations, hami.LockKey)
	r.awaitEvent("BindingFailed", "a webhook says no")
	r.eventually("the handshake", func() bool { return r.node("n").Annotations["hami.io/node-handshake"] != "" })
}
