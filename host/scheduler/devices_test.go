package scheduler

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// Each case has a node of its own, so that one scheduler serves them all.
func TestHAMisWorkedCases(t *testing.T) {
	const percentage = "nvidia.com/gpumem-percentage"
	dcuB := strings.ReplaceAll(k100, "DCU-a", "DCU-b")
	rows := Pod("", DCU(2, 2048, 25), Want{})
	rows.Spec.InitContainers = []corev1.Container{Want{}.Container("init")}
	cases := []struct {
		name   string
		vendor hal.Vendor
		cards  string
		// tenants are the allocations of pods that are there already.
		tenants []string
		pod     *corev1.Pod
		// want is the allocation if it ends in a semicolon, and otherwise the node's reason.
		want string
	}{
		{"a DCU alone is whole", hal.DCU, k100, nil, Pod("", DCU(1, 0, -1)), "DCU-a,DCU,32768,100:;"},
		{"a DCU share wants all cores", hal.DCU, k100, []string{"DCU-a,DCU,1024,10"}, Pod("", DCU(1, 4096, -1)), "[1/1 CardInsufficientCore]"},
		{"cores alone take all memory", hal.DCU, k100, nil, Pod("", DCU(1, 0, 30)), "DCU-a,DCU,32768,30:;"},
		{"a GPU alone is whole", hal.NVIDIA, a10, nil, Pod("", GPU(1, 0, -1)), "GPU-a,NVIDIA,24000,100:;"},
		{"a GPU share has no cores", hal.NVIDIA, a10, nil, Pod("", GPU(1, 3000, -1)), "GPU-a,NVIDIA,3000,0:;"},
		{"a percentage", hal.NVIDIA, a10, nil, Pod("", GPU(1, 0, -1).With(percentage, "33")), "GPU-a,NVIDIA,7920,0:;"},
		{"MiB win", hal.NVIDIA, a10, nil, Pod("", GPU(1, 500, -1).With(percentage, "33")), "GPU-a,NVIDIA,500,0:;"},
		{
			"AMD cores are compute units", hal.AMD, `[{"id":"g0","count":10,"devmem":196592,"devcore":304,"type":"AMD MI300X","health":true}]`,
			nil, Pod("", AMD(1, 8000, 15)), "g0,AMD MI300X,8000,45:;",
		},
		{"all cores means alone", hal.NVIDIA, a10, []string{"GPU-a,NVIDIA,1000,0"}, Pod("", GPU(1, 1000, 100)), "[1/1 ExclusiveDeviceAllocateConflict]"},
		{
			"unless cores are oversubscribed", hal.NVIDIA, strings.Replace(a10, `"devcore":100`, `"devcore":200`, 1),
			[]string{"GPU-a,NVIDIA,1000,0"}, Pod("", GPU(1, 1000, 100)), "GPU-a,NVIDIA,1000,100:;",
		},
		{"no cores left at all", hal.NVIDIA, a10, []string{"GPU-a,NVIDIA,1000,100"}, Pod("", GPU(1, 1000, 0)), "[1/1 CardComputeUnitsExhausted]"},
		{"no slot", hal.DCU, k100, strings.Fields(strings.Repeat("DCU-a,DCU,100,5 ", 4)), Pod("", DCU(1, 100, 5)), "[1/1 CardTimeSlicingExhausted]"},
		{
			"type rules", hal.DCU, "DCU-b,4,32768,100,DCU-K100_AI,0,true:" + k100, nil,
			annotated(Pod("", DCU(1, 1, 1)), "hygon.com/use-dcutype", "z100, k100", "hygon.com/nouse-dcutype", "_ai"), "DCU-a,DCU,1,1:;",
		},
		{"a type that is refused", hal.NVIDIA, a10, nil, annotated(Pod("", GPU(1, 1, 1)), "nvidia.com/nouse-gputype", "a10"), "[1/1 CardTypeMismatch]"},
		{"a mode that is refused", hal.NVIDIA, a10, nil, annotated(Pod("", GPU(1, 1, 1)), "nvidia.com/vgpu-mode", "mps"), "[1/1 CardTypeMismatch]"},
		{"ids keep their case", hal.DCU, k100, nil, annotated(Pod("", DCU(1, 1, 1)), "hygon.com/use-gpuuuid", "dcu-a"), "[1/1 CardUuidMismatch]"},
		{"a blank id is no rule", hal.DCU, k100, nil, annotated(Pod("", DCU(1, 1, 1)), "hygon.com/use-gpuuuid", " "), "DCU-a,DCU,1,1:;"},
		{"an id to use", hal.DCU, k100 + dcuB, nil, annotated(Pod("", DCU(1, 1, 1)), "hygon.com/use-gpuuuid", "DCU-b"), "DCU-b,DCU,1,1:;"},
		{"an id to avoid", hal.DCU, k100 + dcuB, nil, annotated(Pod("", DCU(1, 1, 1)), "hygon.com/nouse-gpuuuid", "DCU-a"), "DCU-b,DCU,1,1:;"},
		{
			"reasons are counted by card", hal.DCU, "DCU-c,4,32768,100,DCU-K100,0,false:" + k100 + dcuB, []string{"DCU-a,DCU,31768,0"}, Pod("", DCU(2, 2000, 10)),
			"[1/3 AllocatedCardsInsufficientRequest, 1/3 CardInsufficientMemory, 1/3 CardNotHealth]",
		},
		{
			"NUMA binding", hal.NVIDIA, "GPU-a,10,24000,100,NVIDIA A10,0,true:GPU-b,10,24000,100,NVIDIA A10,1,true:", nil,
			annotated(Pod("", GPU(2, 0, -1)), "nvidia.com/numa-bind", "true"), "[1/2 AllocatedCardsInsufficientRequest, 1/2 NumaNotFit]",
		},
		{
			"spread", hal.DCU, k100 + dcuB, []string{"DCU-a,DCU,8192,20", "DCU-b,DCU,8192,25", "DCU-b,DCU,8192,25"},
			annotated(Pod("", DCU(1, 1, 1)), "hami.io/gpu-scheduler-policy", "spread"), "DCU-a,DCU,1,1:;",
		},
		{
			"binpack", hal.DCU, k100 + dcuB, []string{"DCU-a,DCU,8192,20", "DCU-b,DCU,8192,25", "DCU-b,DCU,8192,25"},
			annotated(Pod("", DCU(1, 1, 1)), "hami.io/gpu-scheduler-policy", "binpack"), "DCU-b,DCU,1,1:;",
		},
		{"every row is written", hal.DCU, k100 + dcuB, nil, rows, ";DCU-a,DCU,2048,25:DCU-b,DCU,2048,25:;;"},
		{"too few cards", hal.DCU, k100, nil, Pod("", DCU(2, 1, 1)), "NodeInsufficientDevice"},
		{"dynamic MIG", hal.NVIDIA, "GPU-a,7,81920,100,NVIDIA A100,0,true,0,mig:", nil, Pod("", GPU(1, 1, 1)), "[1/1 CardInDynamicMIGMode]"},
		{"bytes for MiB", hal.NVIDIA, a10, nil, Pod("", GPU(1, 0, -1).With("nvidia.com/gpumem", "8Gi")), "nvidia.com/gpumem is 8Gi, but it counts MiB, not bytes; write 8192"},
		{
			"a misspelt policy", hal.NVIDIA, a10, nil, annotated(Pod("", GPU(1, 1, 1)), "hami.io/node-scheduler-policy", "binpak"),
			`hami.io/node-scheduler-policy is "binpak"; write binpack or spread`,
		},
	}
	r := newRig(t)
	for i, test := range cases {
		name, key := fmt.Sprint("n", i), hami.DefaultVendors().Find(string(test.vendor)).AllocatedKey
		r.addNode(Registered(name, test.vendor, test.cards))
		for k, share := range test.tenants {
			r.create(holding(Pod(fmt.Sprint(name, "-", k), map[hal.Vendor]Want{hal.DCU: DCU(1, 1, 1), hal.NVIDIA: GPU(1, 1, 1)}[test.vendor]), name, key, share+":;"))
		}
	}
	r.start()
	for i, test := range cases {
		test.pod.Name = fmt.Sprint("p", i)
		// With the node named like this, the message holds that node's reason alone.
		test.pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
				{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{fmt.Sprint("n", i)}},
			}}},
		}}}
		pod, vendor := r.submit(test.pod), hami.DefaultVendors().Find(string(test.vendor))
		if strings.HasSuffix(test.want, ";") {
			require.Equal(t, test.want, pod.Annotations[vendor.AllocatedKey], "%s: %s", test.name, message(pod))
			require.Equal(t, test.want, pod.Annotations[vendor.ToAllocateKey])
		} else {
			require.Contains(t, message(pod), test.want, test.name)
		}
	}
	require.Empty(t, cardAnnotations(r.placed(Pod("no-count", Want{"hygon.com/dcumem": "4096"}))), "memory without a count is no request")
}

func TestHAMisNodePolicies(t *testing.T) {
	r := newRig(t, Registered("n1", hal.DCU, k100), Registered("n2", hal.DCU, k100), Registered("n3", hal.DCU, k100))
	r.create(holding(Pod("old", DCU(1, 1, 1)), "n2", dcuKey, "DCU-a,DCU,8192,20:;"))
	r.options.NodePolicy = "binpack"
	r.start()
	require.Equal(t, "n2", r.placed(Pod("by-flag", DCU(1, 1, 1))).Spec.NodeName)
	require.Equal(t, "n1", r.placed(annotated(Pod("by-annotation", DCU(1, 1, 1)), "hami.io/node-scheduler-policy", "spread")).Spec.NodeName)
}

func finishInit(pod *corev1.Pod) {
	pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "init", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
}

func TestInitContainersAndSidecars(t *testing.T) {
	card := func(name string) *corev1.Node {
		return Registered(name, hal.NVIDIA, strings.Replace(a10, "24000", "10000", 1))
	}
	r := newRig(t, card("peak"), card("plain"), card("sidecar")).start()
	with := func(pod *corev1.Pod, init corev1.Container) *corev1.Pod {
		pod.Spec.InitContainers = []corev1.Container{init}
		return on(pod.Name, pod)
	}
	use := func(node string) [3]int64 {
		c := r.core.Ledger.Node(node).Cards[0]
		return [3]int64{c.UsedMemoryMib, int64(c.UsedCores), int64(c.UsedSlots)}
	}

	// A pod holds the larger of its init container and its apps, and then only the apps.
	r.placed(with(Pod("peak", GPU(1, 2000, 10), GPU(1, 3000, 20)), GPU(1, 6000, 40).Container("init")))
	require.Equal(t, [3]int64{6000, 40, 2}, use("peak"))

	// HAMi leaves the empty row out, and then frees the app's card when the plain init container ends.
	plain := holding(with(Pod("plain", GPU(1, 0, -1)), Want{}.Container("init")), "plain", nvidiaKey, "GPU-a,NVIDIA,10000,100:;")
	r.create(plain)
	r.update("plain", finishInit)

	r.placed(with(Pod("sidecar", GPU(1, 5000, 0)), GPU(1, 4000, 0).Sidecar("init")))
	r.update("sidecar", finishInit)

	r.refused(Pod("waits", GPU(1, 5000, 0)), "3 node(s) with [1/1 CardInsufficientMemory]")
	r.update("peak", finishInit)
	require.Equal(t, "peak", r.bound("waits").Spec.NodeName)
	require.Equal(t, [3]int64{10000, 30, 3}, use("peak"))
	require.Equal(t, [3]int64{10000, 100, 1}, use("plain"))
	r.refused(Pod("beside-sidecar", GPU(1, 3000, 0)), "3 node(s) with [1/1 CardInsufficientMemory]")
}

func TestCardsAreKnownByNodeAndACorruptNodeDisturbsNoOther(t *testing.T) {
	const card = "DCU-0,4,32768,100,DCU-,0,true:"
	r := newRig(t, Registered("n1", hal.DCU, card), Registered("n2", hal.DCU, card), Registered("n3", hal.DCU, card))
	r.options.NoEvents = false
	r.start()
	require.Equal(t, "n1", r.placed(Pod("first", DCU(1, 0, -1))).Spec.NodeName)
	r.annotate("n2", "hami.io/node-dcu-register", "DCU-0,4,lots:")
	r.awaitEvent("InvalidRegistration", `entry "DCU-0,4,lots" has 3 fields, not 7 or 9`)
	require.Equal(t, "n3", r.placed(Pod("second", DCU(1, 0, -1))).Spec.NodeName)

	r.refused(Pod("third", DCU(1, 0, -1)), "2 node(s) with [1/1 CardInsufficientMemory], 1 NodeInsufficientDevice")
	r.awaitEvent("FilteringFailed", "2 nodes CardInsufficientMemory(n1,n3)")
	r.awaitEvent("FilteringFailed", "1 nodes NodeInsufficientDevice(n2)")
	r.awaitEvent("FilteringFailed", "no available node, 3 nodes do not meet")
	r.annotate("n2", "hami.io/node-dcu-register", card)
	require.Equal(t, "n2", r.bound("third").Spec.NodeName)
}

func TestCordoningWorksForEveryVendor(t *testing.T) {
	r := newRig(t)
	wants := map[hal.Vendor]Want{hal.NVIDIA: GPU(1, 1, 1), hal.DCU: DCU(1, 1, 1), hal.AMD: AMD(1, 1, 1)}
	for vendor := range wants {
		node := Registered(string(vendor), vendor, "card,4,1000,100,any,0,true:")
		node.Annotations[hami.CordonKey] = "other, card"
		r.addNode(node)
	}
	r.start()
	for vendor, want := range wants {
		r.refused(Pod(string(vendor), want), "[1/1 CardCordoned]")
		r.annotate(string(vendor), hami.CordonKey, "")
		r.bound(string(vendor))
	}
}

func TestPlainNodesAndOtherSchedulersPods(t *testing.T) {
	plain := Node("plain", "", 0)
	plain.Labels["nvidia.com/gpu.product"], plain.Status.Allocatable["nvidia.com/gpu"] = "Tesla-T4", resource.MustParse("3")
	r := newRig(t, plain, Node("shared", "A10", 3))
	cards, err := hami.DecodeCards(r.node("shared").Annotations["hami.io/node-nvidia-register"])
	require.NoError(t, err)
	placedByHAMi := holding(Pod("recorded", GPU(1, 0, -1)), "shared", nvidiaKey, cards[0].ID+",NVIDIA,23028,100:;")
	r.create(placedByHAMi, holding(Pod("unrecorded", GPU(1, 0, -1)), "shared", "", ""), holding(Pod("old", GPU(1, 0, -1)), "plain", "", ""))
	r.start()

	// A manifest copied from a running pod brings that pod's annotations along.
	copied := annotated(Pod("share", GPU(1, 20000, 0)), hami.NodeKey, "plain", nvidiaKey, "stale,NVIDIA,1,1:;")
	require.Equal(t, cards[1].ID+",NVIDIA,20000,0:;", r.placed(copied).Annotations[nvidiaKey])
	r.refused(Pod("second-share", GPU(1, 20000, 0)), "[3/3 CardInsufficientMemory], 1 node(s) with [3/3 CardNotShareable]")

	whole := r.placed(annotated(Pod("whole", GPU(2, 0, -1)), "nvidia.com/use-gputype", "t4"))
	require.Equal(t, "plain", whole.Spec.NodeName)
	require.NotContains(t, whole.Annotations, nvidiaKey)
	r.refused(Pod("one-more", GPU(1, 0, -1)), "[3/3 CardTimeSlicingExhausted]")
	r.remove("old")
	require.Equal(t, "plain", r.bound("one-more").Spec.NodeName)
}

func TestVendorsComeFromConfiguration(t *testing.T) {
	node := Node("n", "", 0)
	node.Annotations["hami.io/node-acme-register"], node.Annotations["hami.io/node-dcu-register"] = "a0,4,1000,100,Acme X,0,true:", k100
	for _, name := range []corev1.ResourceName{"acme.example/xpu", "other.example/npu", "hygon.com/cards"} {
		node.Status.Allocatable[name] = resource.MustParse("4")
	}
	r := newRig(t, node)
	r.options.DCUName = "hygon.com/cards"
	r.options.DeviceConfigFile = file(t, `
inlay:
  version: 1
  vendors:
    - {name: ACME, resourceCountName: acme.example/xpu, resourceMemoryName: acme.example/mem, defaultCores: 0}`)
	r.start()
	acme := Want{"acme.example/xpu": "1", "acme.example/mem": "600"}
	pod := r.placed(Pod("two-vendors", acme, Want{"hygon.com/cards": "1"}))
	require.Equal(t, "a0,ACME,600,0:;;", pod.Annotations["hami.io/acme-devices-allocated"])
	require.Equal(t, ";DCU-a,DCU,32768,100:;", pod.Annotations[dcuKey])
	r.refused(Pod("more", acme), "CardInsufficientMemory")

	require.Empty(t, cardAnnotations(r.placed(Pod("unconfigured", Want{"other.example/npu": "4"}))))
	r.refused(Pod("unconfigured-more", Want{"other.example/npu": "1"}), "Insufficient other.example/npu")
}

func TestResourceQuotaCountsWhatPodsReallyGet(t *testing.T) {
	dcus := k100 + strings.ReplaceAll(k100, "DCU-a", "DCU-b")
	r := newRig(t, Registered("dcu", hal.DCU, dcus), Node("a-large", "A100", 2), Node("b-small", "T4", 2))
	quotas := r.client.CoreV1().ResourceQuotas(metav1.NamespaceDefault)
	quota := func(name string, key corev1.ResourceName, hard string, scopes ...corev1.ResourceQuotaScope) *corev1.ResourceQuota {
		return &corev1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
			Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{key: resource.MustParse(hard)}, Scopes: scopes},
		}
	}
	for _, q := range []*corev1.ResourceQuota{
		quota("dcu", "limits.hygon.com/dcumem", "10000"), quota("loose", "limits.hygon.com/dcumem", "99000"),
		quota("jobs", "limits.hygon.com/dcucores", "0", corev1.ResourceQuotaScopeTerminating), quota("gpu", "limits.nvidia.com/gpumem", "20000"),
	} {
		_, err := quotas.Create(t.Context(), q, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	r.start()

	r.placed(Pod("half", DCU(1, 5000, 10)))
	r.refused(Pod("over", DCU(2, 2501, 10)), "ResourceQuotaNotFit: quota dcu has 5000 of 10000 left for hygon.com/dcumem, and the pod needs 5002")
	job := Pod("job", DCU(1, 1, 10))
	job.Spec.ActiveDeadlineSeconds = new(int64(60))
	r.refused(job, "quota jobs has 0 of 0 left")
	r.placed(Pod("exact", DCU(2, 2500, 10)))
	r.remove("half")
	r.remove("exact")
	r.bound("over")

	require.Equal(t, "b-small", r.placed(Pod("whole", GPU(1, 0, -1))).Spec.NodeName, "only a T4 is within the quota")
	r.refused(Pod("another", GPU(1, 0, -1)), "quota gpu has 4640 of 20000 left")
	_, err := quotas.Update(t.Context(), quota("gpu", "limits.nvidia.com/gpumem", "40000"), metav1.UpdateOptions{})
	require.NoError(t, err)
	require.Equal(t, "b-small", r.bound("another").Spec.NodeName)
}

func TestFourCardsComeFromOneHive(t *testing.T) {
	r := newRig(t, Node("n", "MI210", 8)).start()
	cards, err := hami.DecodeCards(r.node("n").Annotations["hami.io/node-amd-register"])
	require.NoError(t, err)
	r.placed(annotated(Pod("pinned", AMD(1, 0, -1)), "amd.com/use-gpu-uuid", cards[5].ID))
	require.Contains(t, r.placed(Pod("small", AMD(1, 1000, 10))).Annotations[amdKey], cards[4].ID)
	four := r.placed(Pod("four", AMD(4, 0, -1)))
	for _, card := range cards[:4] {
		require.Contains(t, four.Annotations[amdKey], card.ID)
	}
}
