//go:build linux

package node

import (
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

// installClasses adds the chart's DeviceClasses until the test ends.
func (n *rig) installClasses(t *testing.T) {
	text, err := stock.Helm(t, "template", "inlay", "deploy/chart", "--kube-version=1.34.0", "--set=agent.interface=dra", "--show-only=templates/deviceclasses.yaml").Output()
	require.NoError(t, err)
	api := n.Client.ResourceV1()
	for document := range strings.SplitSeq(strings.TrimPrefix(string(text), "---\n"), "\n---\n") {
		var class resourcev1.DeviceClass
		require.NoError(t, yaml.UnmarshalStrict([]byte(document), &class))
		_, err := api.DeviceClasses().Create(t.Context(), &class, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		require.NoError(t, api.DeviceClasses().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		require.NoError(t, api.ResourceSlices().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
}

// forgetPlugins brings about what the kubelet does by itself five minutes after a device plugin has gone.
func (n *rig) forgetPlugins(t *testing.T) {
	n.kubelet.kill()
	require.NoError(t, os.RemoveAll("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"))
	none := corev1.ResourceList{}
	for _, v := range hami.DefaultVendors() {
		if _, listed := n.node(t).Status.Capacity[v.Count]; listed {
			none[v.Count] = resource.Quantity{}
		}
	}
	patch, err := json.Marshal(map[string]map[string]corev1.ResourceList{"status": {"capacity": none, "allocatable": none}})
	require.NoError(t, err)
	_, err = n.Client.CoreV1().Nodes().PatchStatus(context.WithoutCancel(t.Context()), nodeName, patch)
	require.NoError(t, err)
	n.kubelet.restart(t)
}

// offered returns the vendor's cards in the node's slices, by their devices' names.
func (f family) offered(t *testing.T, n *rig) map[string]hami.Card {
	list, err := n.Client.ResourceV1().ResourceSlices().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	cards := map[string]hami.Card{}
	for _, slice := range list.Items {
		for _, device := range slice.Spec.Devices {
			var bus int32
			_, err := fmt.Sscanf(*device.Attributes[dra.AddressAttribute].StringValue, "0000:%x:", &bus)
			require.NoError(t, err)
			if *device.Attributes[dra.VendorAttribute].StringValue == string(f.vendor) {
				cards[device.Name] = hami.Card{ID: *device.Attributes[dra.UUIDAttribute].StringValue, Index: bus - 1}
			}
		}
	}
	return cards
}

func (f family) awaitOffered(t *testing.T, n *rig, agent *daemon) (cards map[string]hami.Card) {
	agent.await(t, "the cards are in a slice", func() bool {
		cards = f.offered(t, n)
		return len(cards) == cardCount
	})
	return cards
}

// A portion is what a container is to see.
type portion struct{ memoryMiB, percent int64 }

// claimants follows the pods of one test, by the names of pod and container.
type claimants map[[2]string]portion

// create takes pods written for HAMi. With asClaims, each gets a template in place of its limits.
func (c claimants) create(t *testing.T, n *rig, f family, pods []*corev1.Pod, asClaims bool) {
	v := f.names()
	for _, pod := range pods {
		template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{GenerateName: pod.Name + "-"}}
		for row := range hami.Rows(pod) {
			container := hami.ContainerAt(pod, row)
			memory, cores := container.Resources.Limits[v.Memory], container.Resources.Limits[v.Cores]
			c[[2]string{pod.Name, container.Name}] = portion{memory.Value(), cores.Value()}
			if memory.IsZero() || !asClaims {
				continue
			}
			container.Resources = corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "gpu", Request: container.Name}}}
			template.Spec.Spec.Devices.Requests = append(template.Spec.Spec.Devices.Requests, resourcev1.DeviceRequest{
				Name: container.Name, Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: dra.Name, Capacity: &resourcev1.CapacityRequirements{
					Requests: map[resourcev1.QualifiedName]resource.Quantity{dra.Memory: dra.MiB(memory.Value()), dra.Cores: cores},
				}},
			})
		}
		if asClaims {
			template, err := n.Client.ResourceV1().ResourceClaimTemplates(pod.Namespace).Create(t.Context(), template, metav1.CreateOptions{})
			require.NoError(t, err)
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: &template.Name}}
		}
	}
	n.create(t, pods...)
}

// deviceOf returns the name of the device that a container's request was allocated.
func deviceOf(t *testing.T, n *rig, pod *corev1.Pod, container string) string {
	name, request := "", container
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		i := slices.IndexFunc(extended.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool { return m.ContainerName == container })
		name, request = extended.ResourceClaimName, extended.RequestMappings[i].RequestName
	} else {
		name = *pod.Status.ResourceClaimStatuses[0].ResourceClaimName
	}
	claim, err := n.Client.ResourceV1().ResourceClaims(pod.Namespace).Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	results := claim.Status.Allocation.Devices.Results
	return results[slices.IndexFunc(results, func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Request == request })].Device
}

// verify is like that of a family, with the cards that the claims were allocated.
func (c claimants) verify(t *testing.T, n *rig, f family, cards map[string]hami.Card, pods []corev1.Pod) {
	taken := map[string]*big.Int{}
	for name := range cards {
		taken[name] = new(big.Int)
	}
	for _, pod := range pods {
		for row := range hami.Rows(&pod) {
			name := hami.ContainerAt(&pod, row).Name
			var s sight
			if statusOf(&pod, name).State.Running != nil {
				s = parseSight(n.exec(t, &pod, name, look))
			} else {
				s = parseSight(readLog(t, &pod, name))
			}
			want := c[[2]string{pod.Name, name}]
			if want.memoryMiB == 0 {
				require.Equal(t, "void", s.get("file")+s.get("NVIDIA_VISIBLE_DEVICES"), "%s/%s asked for no card", pod.Name, name)
				continue
			}
			device := deviceOf(t, n, &pod, name)
			units := f.check(t, s, cards[device], want.memoryMiB, want.percent)
			require.Zero(t, new(big.Int).And(taken[device], units).Sign(), "%s/%s shares compute units", pod.Name, name)
			taken[device].Or(taken[device], units)
		}
	}
}

func requireSameContainers(t *testing.T, before, now []corev1.Pod) {
	for _, was := range before {
		pod := now[slices.IndexFunc(now, func(pod corev1.Pod) bool { return pod.UID == was.UID })]
		require.Equal(t, containerID(&was, "a"), containerID(&pod, "a"), "%s was restarted", was.Name)
	}
}

func awaitNoClaims(t *testing.T, agent *daemon) {
	agent.await(t, "the claims' files are removed", func() bool {
		left, _ := filepath.Glob("/var/lib/inlay/vgpu/*/*_*")
		specs, _ := filepath.Glob("/run/cdi/inlay.dev-claim-*")
		grants, err := os.ReadFile("/var/lib/inlay/grants.json")
		return err == nil && len(left)+len(specs) == 0 && !strings.Contains(string(grants), "claim")
	})
}

func (f family) flags(way string) []string {
	return []string{"--interface", way, "--fake-card", f.card, "--fake-count", fmt.Sprint(cardCount)}
}

func TestPodsWithClaimsSeeTheirOwnCardsAndLimits(t *testing.T) {
	n := theNode(t)
	install(t, library, "")
	n.installClasses(t)
	// Otherwise a pod that found no driver would wait a minute for the kubelet's next try.
	usual := n.kubelet.Args
	n.kubelet.Args = append(slices.Clone(usual), "--sync-frequency=3s")
	n.forgetPlugins(t)
	t.Cleanup(func() { n.kubelet.Args = usual; n.forgetPlugins(t) })
	for _, f := range families[1:] {
		t.Run(f.card, func(t *testing.T) {
			agent, c := n.startAgent(t, f.flags("dra")...), claimants{}
			cards := f.awaitOffered(t, n, agent)
			c.create(t, n, f, f.pods(0, 2), true)
			c.create(t, n, f, f.pods(4, 5), false)
			c.verify(t, n, f, cards, n.awaitRunning(t))
			n.deleteAll(t)
			awaitNoClaims(t, agent)
		})
	}
	t.Run(families[0].card, func(t *testing.T) { families[0].runClaims(t, n) })
}

func (f family) runClaims(t *testing.T, n *rig) {
	began, c := time.Now(), claimants{}
	step := func(what string) { t.Logf("%5.1f s: %s", time.Since(began).Seconds(), what) }
	agent := n.startAgent(t, f.flags("device-plugin")...)
	change := func(way string) {
		agent.kill()
		agent.Args[slices.Index(agent.Args, "--interface")+1] = way
		agent.restart(t)
		agent.await(t, "the agent waits for the running pods", func() bool {
			status := n.agentStatus(t)
			return status.DRA == (way == "dra") && len(status.ChangingOver) > 0 && len(f.offered(t, n)) == 0
		})
	}
	f.awaitCards(t, n, agent, cardCount)
	n.create(t, f.pods(30, 31)...)
	old := n.awaitRunning(t)

	step("the agent becomes a DRA driver")
	change("dra")
	requireSameContainers(t, old, n.awaitRunning(t))
	f.verify(t, n, old)
	n.delete(t, &old[0])
	agent.await(t, "the registration is removed", func() bool { return len(f.cards(t, n)) == 0 })
	require.Empty(t, f.offered(t, n), "this kubelet would still fail a pod written for HAMi")
	n.forgetPlugins(t)
	cards := f.awaitOffered(t, n, agent)

	step("twenty pods with claims, and two written for HAMi")
	c.create(t, n, f, f.pods(0, 20), true)
	c.create(t, n, f, f.pods(20, 22), false)
	first := n.awaitRunning(t)
	require.Len(t, first, 22)
	c.verify(t, n, f, cards, first)

	step("the agent is killed")
	agent.kill()
	c.create(t, n, f, f.pods(22, 23), true)
	agent.restart(t)
	n.awaitRunning(t)

	step("the kubelet is killed")
	n.kubelet.kill()
	c.create(t, n, f, f.pods(23, 24), true)
	c.create(t, n, f, f.pods(25, 26), false)
	n.kubelet.restart(t)
	all := n.awaitRunning(t)
	require.Len(t, all, 25)
	c.verify(t, n, f, cards, all)
	requireSameContainers(t, first, all)
	f.awaitOffered(t, n, agent)

	step("the agent goes back to the device plugin")
	change("device-plugin")
	requireSameContainers(t, all, n.awaitRunning(t))
	require.Empty(t, f.cards(t, n))
	n.deleteAll(t)
	awaitNoClaims(t, agent)
	f.awaitCards(t, n, agent, cardCount)
	step("done")
}
