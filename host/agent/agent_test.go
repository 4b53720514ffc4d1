package agent

import (
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	k8stesting "k8s.io/client-go/testing"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestTheNodeIsWrittenOnlyOnChangeOrRequest(t *testing.T) {
	r := newRig(t, "K100").start()
	writes := func() (count int) {
		for _, action := range r.client.Actions() {
			if patch, ok := action.(k8stesting.PatchActionImpl); ok && patch.Resource.Resource == "nodes" && patch.PatchType == types.MergePatchType {
				count++
			}
		}
		return count
	}
	handshake := func() {
		r.annotate(r.vendor.HandshakeKey, "Requesting_2026-03-01 10:00:00")
		r.eventually("a report", func() bool { return strings.HasPrefix(r.node().Annotations[r.vendor.HandshakeKey], "Reported 2") })
	}
	handshake()
	before := writes()
	r.patchNode(hami.MetadataPatch{Labels: map[string]string{"other": "label"}})
	r.admit(Pod("p", DCU(1, 1, 1)), "$0,DCU,1,1:;")
	require.Equal(t, before, writes())

	registration := r.node().Annotations[r.vendor.RegisterKey]
	r.annotate(r.vendor.RegisterKey, "junk")
	r.eventually("the registration is put right", func() bool { return r.node().Annotations[r.vendor.RegisterKey] == registration })
	topology, err := hami.DecodeTopology(r.node().Annotations[hami.TopologyKey])
	require.NoError(t, err)
	require.Equal(t, []string{".p", "p."}, topology.Links)
}

func TestCardsAreWithdrawnWhileTheKubeletOrTheAgentIsAway(t *testing.T) {
	r := newRig(t, "MI210").start()
	withdrawn := func() bool { return !r.cards()[0].Healthy && !r.cards()[1].Healthy }
	r.kubelet.stop()
	r.eventually("the cards are withdrawn", withdrawn)
	r.kubelet = startKubelet(t, r.dir)
	r.awaitHealth(true, true)
	r.admit(Pod("p", AMD(1, 1, 1)), "$0,MI210,1,1:;")
	r.stop()
	require.True(t, withdrawn())
}

func TestAFailedCardTakesNoPodWhileTheOthersServe(t *testing.T) {
	for fault, cause := range map[string]string{
		"lost": "the card is gone from the bus", "ecc": "uncorrected memory errors: 1", "hang": "the driver has not answered within 200ms",
	} {
		t.Run(fault, func(t *testing.T) {
			r := newRig(t, "MI210").start()
			r.admit(Pod("tenant", AMD(1, 1, 1), AMD(1, 1, 1)), "$0,MI210,1,1:;$0,MI210,1,1:;")
			r.script("{cards: 0, fault: " + fault + "}")
			r.awaitHealth(false, true)
			r.refuse(Pod("late", AMD(1, 1, 1)), "$0,MI210,1,1:;", 1, "is unhealthy: "+cause)
			r.admit(Pod("neighbour", AMD(1, 1, 1)), "$1,MI210,1,1:;")
			id := r.cards()[0].ID
			r.awaitNote("tenant", "DeviceUnhealthy: the pod's card "+id+" has failed: "+cause)
			r.awaitNote(nodeName, "DeviceUnhealthy: card "+id+" takes no new pods: "+cause)

			r.script("")
			r.awaitHealth(true, true)
			r.awaitNote(nodeName, "DeviceHealthy: card "+id+" is healthy again")
			require.Len(t, r.notes("tenant"), 1)
			require.Empty(t, r.notes("neighbour"))
		})
	}
}

func TestCardsThatCannotBeListedAreUnhealthy(t *testing.T) {
	r := newRig(t, "MI210").start()
	r.script("{fault: misspelt}")
	r.awaitHealth(false, false)
	r.script("")
	r.awaitHealth(true, true)
}

func TestRepartitioningNeedsNoRestart(t *testing.T) {
	r := newRig(t, "MI300X").start()
	require.Subset(t, r.node().Labels, map[string]string{"amd.com/gpu.compute-memory-partition": "spx_nps1", "beta.amd.com/gpu.cu-count.304": "2"})
	r.admit(Pod("tenant", AMD(1, 1, 1)), "$0,MI300X,1,3:;")
	whole := r.cards()[0].ID

	r.script("{partitions: 2}")
	r.awaitHealth(true, true, true, true)
	require.Subset(t, r.node().Labels, map[string]string{"amd.com/gpu.compute-memory-partition": "dpx_nps1", "beta.amd.com/gpu.cu-count.152": "4", "amd.com/gpu.vram": "96G"})
	require.NotContains(t, r.node().Labels, "beta.amd.com/gpu.cu-count.304")
	r.awaitNote("tenant", "DeviceUnhealthy: the pod's card "+whole+" has failed: it was removed or repartitioned")
	got := r.admit(Pod("p", AMD(1, 0, -1)), "$3,MI300X,98296,152:;")[0]
	require.Equal(t, []string{"/dev/kfd rw", "/dev/dri/card9 rw", "/dev/dri/renderD137 rw"}, files(got))
	require.Empty(t, got.Envs)
}

func TestPartitionModesCanNameResources(t *testing.T) {
	r := newRig(t, "MI300X")
	r.options.ResourceNaming, r.options.NoLabels = "mixed", true
	r.script("{cards: 0, partitions: 8}")
	r.start()
	r.eventually("both resources are offered", func() bool {
		return len(r.kubelet.healthy("amd.com/cpx_nps1")) == 8 && len(r.kubelet.healthy("amd.com/spx_nps1")) == 1
	})
	require.Empty(t, r.cards())
	require.Empty(t, r.node().Labels)
}

func TestMIGInstancesAreWholeDevicesOfTheirOwnResource(t *testing.T) {
	const resource = "nvidia.com/mig-3g.40gb"
	r := newRig(t, "A100").start()
	r.script("{cards: 0, mig: [3g.40gb, 3g.40gb]}")
	r.awaitHealth(true)
	r.eventually("the instances are offered", func() bool { return len(r.kubelet.healthy(resource)) == 2 })
	id := r.kubelet.healthy(resource)[1]
	got, err := r.kubelet.allocate(resource, id)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"NVIDIA_VISIBLE_DEVICES": id}, got.Envs)
	require.Equal(t, []string{"/dev/nvidia-caps/nvidia-cap12 rw", "/dev/nvidia-caps/nvidia-cap13 rw", "/dev/nvidia0 rw"}, files(got)[4:])

	r.bind(Pod("tenant", Want{resource: "1"}), "")
	r.setPhase("tenant", corev1.PodRunning)
	r.kubelet.mu.Lock()
	r.kubelet.holders = []*podresources.PodResources{{Namespace: "default", Name: "tenant", Containers: []*podresources.ContainerResources{
		{Name: "a", Devices: []*podresources.ContainerDevices{{ResourceName: resource, DeviceIds: []string{id}}}},
	}}}
	r.kubelet.mu.Unlock()
	r.script("{cards: 0, mig: [3g.40gb, 3g.40gb], fault: lost}")
	r.awaitNote("tenant", "DeviceUnhealthy: the pod's card "+id+" has failed: the card is gone from the bus")
	_, err = r.kubelet.allocate(resource, id)
	require.ErrorContains(t, err, "no healthy "+resource)
}

func TestMetricsLeaveOutWhatIsUnknown(t *testing.T) {
	r := newRig(t, "MI210")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r.options.Metrics.Address, r.options.Metrics.Insecure = listener.Addr().String(), true
	require.NoError(t, listener.Close())
	r.script("{cards: 0, utilization: 40, watts: 250}, {cards: 1, fault: lost}")
	r.start().admit(Pod("p", AMD(1, 1024, 25)), "$0,MI210,1024,26:;")
	var text []byte
	r.eventually("metrics are served", func() bool {
		response, err := http.Get("http://" + r.options.Metrics.Address + "/metrics")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		text, err = io.ReadAll(response.Body)
		return err == nil
	})
	card := func(i int) string {
		return fmt.Sprintf(`{device_index="%d",device_type="AMD Instinct MI210",device_uuid=%q,node="n"} `, i, r.cards()[i].ID)
	}
	container := fmt.Sprintf(`{container="a",device_uuid=%q,namespace="default",node="n",pod="p"} `, r.cards()[0].ID)
	require.Subset(t, strings.Split(string(text), "\n"), []string{
		"inlay_device_healthy" + card(0) + "1", "inlay_device_healthy" + card(1) + "0",
		"inlay_device_utilization_ratio" + card(0) + "0.4", "inlay_device_power_watts" + card(0) + "250",
		"inlay_container_device_memory_limit_bytes" + container + "1.073741824e+09",
		"inlay_container_device_core_limit_ratio" + container + "0.25", "inlay_container_device_memory_used_bytes" + container + "0",
	})
	require.NotContains(t, string(text), "inlay_device_power_watts"+card(1))
}

func TestBadOptionsNameTheWayOut(t *testing.T) {
	r := newRig(t, "A10").start()
	for message, change := range map[string]func(*Options){
		"--device-split-count is 101; use 1 to 100": func(o *Options) { o.SplitCount = 101 },
		"--device-memory-scaling is -1; use":        func(o *Options) { o.MemoryScaling = -1 },
		"--device-cores-scaling is NaN; use":        func(o *Options) { o.CoreScaling = math.NaN() },
		`"both"; use single or mixed`:               func(o *Options) { o.ResourceNaming = "both" },
		`"cdi"; use one of [auto cdi-cri`:           func(o *Options) { o.DeviceListStrategy = "cdi" },
		`--host-root "/nowhere" is not a folder`:    func(o *Options) { o.Hardware.Backend, o.Hardware.HostRoot = "auto", "/nowhere" },
		`backend "intel" is unknown`:                func(o *Options) { o.Hardware.Backend, o.Hardware.HostRoot = "intel", r.dir },
		"write a name like example.com/gpu":         func(o *Options) { o.DCUName = "dcu" },
		"stop the agent that uses it":               func(*Options) {},
		"grants.json is damaged":                    func(o *Options) { o.StateDir = strings.TrimSuffix(r.write("a/grants.json", "{"), "grants.json") },
		"has version 2, but this agent reads 1; run a": func(o *Options) {
			o.StateDir = strings.TrimSuffix(r.write("b/grants.json", `{"version": 2}`), "grants.json")
		},
		`operatingmode is "mig"`: func(o *Options) {
			o.StateDir, o.NodeConfigFile = t.TempDir(), r.write("config.json", `{"nodeconfig": [{"name": "n", "operatingmode": "mig"}]}`)
		},
	} {
		options := r.options
		change(&options)
		require.ErrorContains(t, Run(t.Context(), r.client, options), message)
	}
}

func TestTheAgentSaysThatItLooksForIdlePods(t *testing.T) {
	r := newRig(t, "MI210").start()
	r.eventually("the node has a list", func() bool {
		idle, err := agentstatus.IdleOf(r.node())
		require.NoError(t, err)
		return idle != nil
	})
}
