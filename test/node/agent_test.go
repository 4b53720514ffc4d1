//go:build linux

package node

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const cardCount = 12

// pods returns the pods with these numbers. No two containers have the same share.
func (f family) pods(from, to int) (pods []*corev1.Pod) {
	for i := from; i < to; i++ {
		share := func(container int) Want { return f.want(1, int64(1000+100*i+container), int64(5+(7*i+3*container)%20)) }
		pod := Pod(fmt.Sprint("pod-", i), share(0))
		switch i % 10 {
		case 1:
			pod = Pod(pod.Name, share(0), share(1))
		case 4:
			pod = Pod(pod.Name, share(0), Want{}, share(1))
		case 6:
			pod.Spec.InitContainers = []corev1.Container{share(1).Sidecar("sidecar")}
		case 8:
			pod.Spec.InitContainers = []corev1.Container{share(1).Container("init")}
			pod.Spec.InitContainers[0].Command = []string{"sh", "-c", look}
		}
		pods = append(pods, pod)
	}
	return pods
}

// awaitCards waits until the agent, the kubelet and so the scheduler agree on that many healthy cards.
func (f family) awaitCards(t testing.TB, n *rig, agent *daemon, healthy int) {
	agent.await(t, fmt.Sprint(healthy, " cards are offered"), func() bool {
		cards := slices.DeleteFunc(f.cards(t, n), func(c hami.Card) bool { return !c.Healthy })
		return len(cards) == healthy && f.names().Allocatable(n.node(t)) == int64(healthy)*int64(f.names().Slots)
	})
}

func TestEachContainerSeesItsOwnCardAndLimits(t *testing.T) {
	n := theNode(t)
	install(t, library, "")
	for _, f := range families {
		t.Run(f.card, func(t *testing.T) { f.run(t, n) })
	}
}

func (f family) run(t *testing.T, n *rig) {
	began := time.Now()
	step := func(what string) { t.Logf("%5.1f s: %s", time.Since(began).Seconds(), what) }
	agent := n.startAgent(t, "--fake-card", f.card, "--fake-count", fmt.Sprint(cardCount), "--fake-script", write(t, "script.yaml", []byte("steps: []")))
	f.awaitCards(t, n, agent, cardCount)

	step("twenty pods at once")
	n.create(t, f.pods(0, 20)...)
	first := n.awaitRunning(t)
	f.verify(t, n, first)

	step("the agent is killed")
	agent.kill()
	n.awaitNoCards(t)
	n.create(t, f.pods(20, 22)...)
	agent.restart(t)
	n.awaitRunning(t)

	step("the kubelet is killed")
	// Whether a pod with a finished init container survives is a race within the kubelet, which the next test allows for.
	var kept []corev1.Pod
	for _, pod := range first {
		if len(pod.Spec.InitContainers) > 0 && pod.Spec.InitContainers[0].RestartPolicy == nil {
			n.delete(t, &pod)
		} else {
			kept = append(kept, pod)
		}
	}
	require.Len(t, kept, 18)
	n.kubelet.kill()
	agent.await(t, "the agent misses the kubelet", func() bool { return !f.cards(t, n)[0].Healthy })
	n.create(t, f.pods(22, 25)...)
	n.kubelet.restart(t)
	all := n.awaitRunning(t)
	f.verify(t, n, all)
	for _, was := range kept {
		now := all[slices.IndexFunc(all, func(pod corev1.Pod) bool { return pod.UID == was.UID })]
		require.Equal(t, containerID(&was, "a"), containerID(&now, "a"), "%s was restarted", was.Name)
	}

	step("a card fails")
	f.awaitCards(t, n, agent, cardCount)
	f.failCard(t, n, all)

	step("the pods are deleted")
	n.deleteAll(t)
	agent.await(t, "the pods' files are removed", func() bool {
		left, _ := filepath.Glob("/var/lib/inlay/vgpu/*/*_*")
		copies, _ := filepath.Glob("/var/lib/inlay/vdev/*")
		grants, err := os.ReadFile("/var/lib/inlay/grants.json")
		return err == nil && len(left)+len(copies) == 0 && !strings.Contains(string(grants), "podUID")
	})
}

// The pod that is being handed over at that moment may fail, since the kubelet does not wait for a plugin. For the
// same reason a new kubelet may fail the pods that it had not yet started, without asking the agent: it can begin to
// admit them 5 ms after it has opened its socket. Those are not counted.
func TestAKillAmidTwentyPodsCostsAtMostOne(t *testing.T) {
	n, f := theNode(t), families[0]
	for _, name := range []string{"agent", "kubelet"} {
		t.Run(name, func(t *testing.T) {
			agent := n.startAgent(t, "--fake-card", f.card, "--fake-count", fmt.Sprint(cardCount))
			f.awaitCards(t, n, agent, cardCount)
			victim := map[string]*daemon{"agent": agent, "kubelet": n.kubelet}[name]
			changes, err := n.Client.CoreV1().Pods(metav1.NamespaceDefault).Watch(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName, TimeoutSeconds: new(int64(patience.Seconds()))})
			require.NoError(t, err)
			defer changes.Stop()
			n.create(t, f.pods(0, 20)...)
			for bound := 0; bound < 8; {
				change, open := <-changes.ResultChan()
				require.True(t, open, "only %d pods were bound", bound)
				if change.Type == watch.Added {
					bound++
				}
			}
			victim.kill()
			eventually(t, "the loss is reported", func() bool { return f.names().Allocatable(n.node(t)) == 0 || !f.cards(t, n)[0].Healthy })
			early := slices.DeleteFunc(n.pods(t), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
			victim.restart(t)

			var pods []corev1.Pod
			failed := func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed }
			eventually(t, "each pod runs or fails", func() bool {
				pods = n.pods(t)
				return !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !isReady(pod) && !failed(pod) })
			})
			require.Len(t, pods, 20)
			var lost []string
			for _, pod := range pods {
				wasEarly := slices.ContainsFunc(early, func(other corev1.Pod) bool { return other.UID == pod.UID })
				if name == "kubelet" && wasEarly && strings.Contains(pod.Status.Message, "no healthy devices present") {
					t.Logf("the kubelet admitted %s anew before the agent could register", pod.Name)
				} else if failed(pod) {
					lost = append(lost, pod.Name+": "+pod.Status.Message)
				}
			}
			t.Logf("%d pods were bound before the restart; lost: %q", len(early), lost)
			require.LessOrEqual(t, len(lost), 1)
			f.verify(t, n, slices.DeleteFunc(pods, failed))
		})
	}
}

// failCard fails the card that has the fewest containers but some, and asks for that very card.
func (f family) failCard(t *testing.T, n *rig, pods []corev1.Pod) {
	v, cards := f.names(), f.cards(t, n)
	var victim hami.Card
	var tenant string
	fewest := math.MaxInt
	for _, card := range cards {
		count, name := 0, ""
		for _, pod := range pods {
			// The last row is never that of an init container, which has given its card back.
			rows := strings.Split(pod.Annotations[v.AllocatedKey], ";")
			if count += strings.Count(pod.Annotations[v.AllocatedKey], card.ID); strings.HasPrefix(rows[len(rows)-2], card.ID) {
				name = pod.Name
			}
		}
		if name != "" && count < fewest {
			victim, tenant, fewest = card, name, count
		}
	}

	failed := time.Now()
	write(t, "script.yaml", fmt.Appendf(nil, "steps: [{cards: %d, fault: lost}]", victim.Index))
	eventually(t, "the card is registered as unhealthy", func() bool { return !f.cards(t, n)[victim.Index].Healthy })
	late := Pod("late", f.want(1, 500, 2))
	late.Annotations[v.UseIDKey] = victim.ID
	n.create(t, late)
	eventually(t, "the scheduler refuses the card", func() bool {
		pod, err := n.Client.CoreV1().Pods(late.Namespace).Get(t.Context(), late.Name, metav1.GetOptions{})
		require.NoError(t, err)
		require.Empty(t, pod.Spec.NodeName)
		return len(pod.Status.Conditions) > 0 && strings.Contains(pod.Status.Conditions[0].Message, "CardNotHealth")
	})
	t.Logf("a pod was refused the card %.1f s after it failed; the bound is 5 s", time.Since(failed).Seconds())

	eventually(t, tenant+" hears of the failure", func() bool {
		events, err := n.Client.CoreV1().Events(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=DeviceUnhealthy,involvedObject.name=" + tenant})
		require.NoError(t, err)
		return slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, victim.ID) })
	})
}
