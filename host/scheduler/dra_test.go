package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/usage"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// withTeams adds quotas that count all that cards come to.
func (r *rig) withTeams(names ...string) *rig {
	r.withQuotas()
	for _, name := range names {
		r.withQuotas(ElasticQuota(name, "", milli+"=9000 nvidia.com/gpu=99 nvidia.com/gpumem=999999 nvidia.com/gpucores=999"))
	}
	return r
}

func (r *rig) countClaimWrites() *int {
	writes := new(int)
	r.client.AroundClaimWrite = func(write memapi.Write, apply func() error) error {
		if write.Verb != "create" {
			*writes++
		}
		return apply()
	}
	return writes
}

func TestAClaimIsPackedAndChargedForWhatItConsumes(t *testing.T) {
	r := draRig(t).withTeams("a")
	writes := r.countClaimWrites()
	r.start().placed(r.claiming("first", wanting("memory: 40Gi", onG1)))
	require.Equal(t, []string{"n1/g1 40960Mi 0"}, r.results("first"))

	*writes = 0
	pod := r.placed(inQuota("a", r.claiming("example", wanting("memory: 20Gi, cores: 10"))))
	require.Equal(t, []string{"n1/g1 20480Mi 10"}, r.results("example"))
	require.Equal(t, 2, *writes, "the finalizer and the status, beside the Binding")
	require.Equal(t, []string{resourcev1.Finalizer}, r.claim("example").Finalizers)
	require.Equal(t, pod.UID, r.claim("example").Status.ReservedFor[0].UID)
	require.Empty(t, cardAnnotations(pod))
	require.Empty(t, pod.Status.NominatedNodeName)
	for name, want := range map[corev1.ResourceName]int64{milli: 250, "nvidia.com/gpumem": 20480, "nvidia.com/gpucores": 10, "nvidia.com/gpu": 1} {
		require.Equal(t, want, r.used("a", name), name)
	}
}

func TestWhatAClaimComesTo(t *testing.T) {
	for _, c := range []struct {
		name, driver, device, capacity, more string
		results                              []string
		milli                                int64
	}{
		{name: "bytes are rounded up to a step", capacity: "memory: 1G", results: []string{"n1/g0 954Mi 0"}, milli: 12},
		{name: "two cards", capacity: "memory: 10Gi", more: "count: 2", results: []string{"n1/g0 10240Mi 0", "n1/g1 10240Mi 0"}, milli: 250},
		{name: "all cards, by the fallback", more: "allocationMode: All", results: []string{"n1/g0 81920Mi 0", "n1/g1 81920Mi 0"}, milli: 2000},
		{name: "an administrator holds nothing", more: "adminAccess: true", results: []string{"n1/g0 81920Mi 0"}},
		{name: "NVIDIA's are whole", driver: "gpu.nvidia.com", device: nvidiaCard, capacity: "memory: 8Gi", results: []string{"n1/g0"}, milli: 1000},
		{name: "AMD's are whole", driver: "gpu.amd.com", device: amdCard, results: []string{"n1/g0"}, milli: 1000},
		{name: "Hygon's cores are compute units", driver: "dra.hygon.com", device: hygonCard, capacity: "memory: 8Gi, cores: 60", results: []string{"n1/g0 8192Mi 60"}, milli: 500},
		{name: "a share of nothing", driver: "dra.hygon.com", device: hygonCard, capacity: "memory: 0, cores: 0", results: []string{"n1/g0 0Mi 0"}, milli: 1000},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.driver == "" {
				c.driver, c.device = dra.Name, inlayCard
			}
			r := emptyDRARig(t)
			r.addDRANode("n1", c.driver, c.device, 2)
			more := []string{c.more}[:min(len(c.more), 1)]
			r.start().placed(r.claiming("p", wantingOf(c.driver, c.capacity, more...)))
			if c.milli > 0 {
				require.Equal(t, c.results, r.results("p"))
			}
			require.Equal(t, c.milli, r.milliOf("p"))
		})
	}
}

func TestHAMisDriverGivesAllCoresByDefault(t *testing.T) {
	const driver = "hami-core-gpu.project-hami.io"
	r := emptyDRARig(t)
	r.addDRANode("n1", driver, hamiCard, 2)
	r.start()
	for i, name := range []string{"a", "b"} {
		r.placed(r.claiming(name, wantingOf(driver, "memory: 8Gi")))
		require.Equal(t, []string{fmt.Sprintf("n1/g%d 8192Mi 100", i)}, r.results(name))
		require.EqualValues(t, 1000, r.milliOf(name))
	}
	r.refused(r.claiming("c", wantingOf(driver, "memory: 8Gi")), "CardInsufficientCore")
	r.remove("a")
	r.bound("c")
}

func TestAClaimThatCannotBeMetSaysWhy(t *testing.T) {
	r := draRig(t).start()
	selector := func(expression string) string { return "selectors: [{cel: {expression: '" + expression + "'}}]" }
	for name, c := range map[string]struct{ devices, reason string }{
		"three":     {wanting("memory: 10Gi", "count: 3"), "NodeInsufficientDevice"},
		"many":      {wanting("", "count: 33"), "request gpu of claim many: a claim can have at most 32 devices"},
		"class":     {wantingOf("gpu.example.com", ""), "request gpu of claim class: the device class gpu.example.com does not exist"},
		"model":     {wanting("", selector(`device.attributes["gpu.inlay.dev"].productName == "H200"`)), "no device matches its selectors and those of the class gpu.inlay.dev"},
		"attribute": {wanting("", selector(`device.attributes["gpu.inlay.dev"].product == "H100"`)), "a selector fails: no such key: product"},
		"syntax":    {wanting("", selector(`device.attributes[`)), "a selector fails: compilation failed"},
		"large":     {wanting("memory: 81Gi"), "none of the cards that it selects has the capacity that it asks for"},
		"unknown":   {wanting("vram: 1Gi"), "none of the cards that it selects has the capacity that it asks for"},
	} {
		r.refused(r.claiming(name, c.devices), c.reason)
		require.Empty(t, r.results(name))
	}
	r.refused(using(Pod("early"), "late"), "its claim late does not exist")
	r.addClaim("late", wanting("memory: 1Gi"))
	r.bound("early")

	r.addClass("gpu.example.com", dra.Name, "")
	r.bound("class")
	r.addDRANode("n2", dra.Name, "attributes: {vendor: {string: NVIDIA}, productName: {string: H200}}", 1)
	require.Equal(t, "n2", r.bound("model").Spec.NodeName)
}

const bigOrSmall = `
requests:
- name: gpu
  firstAvailable:
  - {name: big, deviceClassName: gpu.inlay.dev, capacity: {requests: {memory: 80Gi}}}
  - {name: small, deviceClassName: gpu.inlay.dev, capacity: {requests: {memory: 20Gi}}}`

func TestTheFirstChoiceThatFitsAnywhereAndInTheQuotaWins(t *testing.T) {
	r := draRig(t).withQuotas(ElasticQuota("tight", "", milli+"=500")).start()
	request := func(name string) string { return r.claim(name).Status.Allocation.Devices.Results[0].Request }
	r.placed(inQuota("tight", r.claiming("capped", bigOrSmall)))
	require.Equal(t, "gpu/small", request("capped"))
	r.placed(r.claiming("free", bigOrSmall))
	require.Equal(t, "gpu/big", request("free"))
	r.remove("capped")
	r.remove("free")

	r.placed(r.claiming("halves", wanting("memory: 40Gi", "count: 2")))
	r.placed(r.claiming("p", bigOrSmall))
	require.Equal(t, "gpu/small", request("p"))
	require.EqualValues(t, 250, r.milliOf("p"))
}

func TestASharedClaimIsChargedOnceToItsFirstPod(t *testing.T) {
	r := draRig(t).withTeams("a", "b")
	r.addDRANode("n0", dra.Name, inlayCard, 2)
	r.start().addClaim("shared", wanting("memory: 40Gi"))
	r.placed(on("n1", inQuota("a", using(Pod("z"), "shared"))))
	require.Equal(t, "n1", r.placed(inQuota("b", using(Pod("y"), "shared"))).Spec.NodeName)
	r.refused(on("n0", using(Pod("x"), "shared")), "did not have the cards that its claim was given")
	used := func() [2]int64 { return [2]int64{r.used("a", milli), r.used("b", milli)} }
	require.Equal(t, [2]int64{500, 0}, used())
	require.EqualValues(t, 40960, r.core.Ledger.Node("n1").Cards[0].UsedMemoryMib)

	r.stop()
	r.start()
	require.Equal(t, [2]int64{500, 0}, used(), "after a restart")
	r.remove("z")
	require.Equal(t, [2]int64{0, 500}, used())
	r.remove("y")
	require.Equal(t, "n0", r.bound("x").Spec.NodeName)
}

func TestOnlyTheFewestClaimsArePreemptedHoweverLateTheyAreCleared(t *testing.T) {
	r := draRig(t)
	var clear []func()
	r.client.AroundRelease = func(_ *resourcev1.ResourceClaim, release func()) { clear = append(clear, release) }
	r.start()
	for i := range 4 {
		r.placed(r.claiming(fmt.Sprint("small-", i), wanting("memory: 20Gi")))
	}
	r.placed(r.claiming("large", wanting("memory: 80Gi")))
	r.refused(important(10, r.claiming("urgent", wanting("memory: 80Gi"))), "evicting 1 less important pods")
	require.Equal(t, []string{"large"}, r.terminating())
	r.removeTerminating()
	r.create(r.claiming("greedy", wanting("memory: 80Gi")))
	r.pass(50 * time.Second)
	require.Empty(t, r.terminating())
	require.Empty(t, r.pod("urgent").Spec.NodeName)

	for _, release := range clear {
		release()
	}
	r.bound("urgent")
	require.Equal(t, []string{"n1/g1 81920Mi 0"}, r.results("urgent"))
	require.Empty(t, r.results("greedy"))
}

func TestThePodsOfAClaimAreOneVictim(t *testing.T) {
	r := draRig(t).start()
	for _, name := range []string{"a", "b"} {
		r.addClaim(name, wanting("memory: 80Gi"))
		r.placed(using(Pod(name+"-low"), name))
		r.placed(important(20, using(Pod(name+"-high"), name)))
	}
	r.refused(important(10, r.claiming("middling", wanting("memory: 80Gi"))), "no less important pod can be evicted")
	require.Empty(t, r.terminating())
	r.refused(important(30, r.claiming("urgent", wanting("memory: 80Gi"))), "evicting 2 less important pods")
	require.Equal(t, []string{"a-high", "a-low"}, r.terminating())
}

func TestAQuotaRefusesAClaimBeforeItIsWritten(t *testing.T) {
	for name, devices := range map[string]string{"packed": wanting("memory: 40Gi"), "by the fallback": wanting("memory: 20Gi", "allocationMode: All")} {
		t.Run(name, func(t *testing.T) {
			r := draRig(t).withQuotas(cards("q", 0, 1))
			writes := r.countClaimWrites()
			r.start().placed(inQuota("q", r.claiming("first", wanting("memory: 60Gi"))))
			*writes = 0
			r.refused(inQuota("q", r.claiming("second", devices)), "Insufficient quotas")
			require.Equal(t, "QuotaExceeded", reason(r.pod("second")))
			require.Zero(t, *writes)
			r.remove("first")
			r.bound("second")
			require.EqualValues(t, 500, r.used("q", milli))
		})
	}
}

func TestAQuotaTakesBackCardsThatClaimsBorrowed(t *testing.T) {
	r := draRig(t).withQuotas(cards("a", 1, 2), cards("b", 1, 2)).start()
	r.placed(inQuota("a", r.claiming("a1", wanting(""))))
	r.placed(inQuota("a", r.claiming("a2", wanting(""))))
	r.create(inQuota("b", r.claiming("b1", wanting(""))))
	r.eventually("one is evicted", func() bool { return len(r.terminating()) == 1 })
	r.removeTerminating()
	r.bound("b1")
	require.EqualValues(t, 1000, r.used("a", milli))
}

func TestAResourceQuotaLimitsWhatClaimsConsume(t *testing.T) {
	r := emptyDRARig(t)
	r.addDRANode("n1", "gpu.nvidia.com", nvidiaCard, 2)
	_, err := r.client.CoreV1().ResourceQuotas("default").Create(t.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "q"}, Spec: corev1.ResourceQuotaSpec{Hard: Amounts("limits.nvidia.com/gpumem=100000")},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.start().placed(r.claiming("first", wantingOf("gpu.nvidia.com", "memory: 8Gi")))
	r.refused(r.claiming("second", wantingOf("gpu.nvidia.com", "memory: 8Gi")), "has 18080 of 100000 left")
}

func TestAGroupsClaimsAreWrittenOnlyIfAllFit(t *testing.T) {
	r := draRig(t)
	writes := r.countClaimWrites()
	r.start()
	for i := range 3 {
		r.addClaim(fmt.Sprint("c", i), wanting("memory: 80Gi"))
		r.create(using(member("g", i, 3, Want{}), fmt.Sprint("c", i)))
	}
	r.awaitReason("g", "there is room for 2")
	require.Zero(t, r.boundOf("g"))
	require.Zero(t, *writes)
	r.addDRANode("n2", dra.Name, inlayCard, 1)
	r.awaitBound("g", 3)
}

func TestMembersThatShareAClaimShareItsNodeAndPayOnce(t *testing.T) {
	r := draRig(t).withQuotas(cards("q", 0, 2))
	r.addDRANode("n0", dra.Name, inlayCard, 1)
	r.start().addClaim("both", wanting("", "count: 2"))
	for i := range 3 {
		r.create(inQuota("q", using(member("g", i, 3, Want{}), "both")))
	}
	r.awaitBound("g", 3)
	for _, pod := range r.those("g") {
		require.Equal(t, "n1", pod.Spec.NodeName)
	}
	require.Len(t, r.claim("both").Status.ReservedFor, 3)
	require.EqualValues(t, 2000, r.used("q", milli))
}

func TestAnIncompletePoolTakesNoPodAndKeepsItsHoldings(t *testing.T) {
	r := draRig(t).start()
	r.placed(r.claiming("old", wanting("memory: 20Gi")))
	first, second := r.sliceOf("n1", dra.Name, inlayCard, 2), r.sliceOf("n1", dra.Name, inlayCard, 2)
	first.Spec.Pool.Generation, first.Spec.Pool.ResourceSliceCount, first.Spec.Devices = 2, 2, first.Spec.Devices[1:]
	second.Name, second.Spec.Pool, second.Spec.Devices = "second", first.Spec.Pool, second.Spec.Devices[:1]
	r.publish(first)
	r.refused(r.claiming("new", wanting("memory: 70Gi")), "CardPoolIncomplete")
	require.EqualValues(t, 250, r.milliOf("old"))
	r.publish(second)
	r.bound("new")
	require.Equal(t, []string{"n1/g1 71680Mi 0"}, r.results("new"))
}

func (r *rig) setAllocatable(name, amounts string) {
	node := r.node(name)
	node.Status.Allocatable = Amounts("cpu=64 memory=512Gi pods=110" + amounts)
	_, err := r.client.CoreV1().Nodes().Update(r.t.Context(), node, metav1.UpdateOptions{})
	require.NoError(r.t, err)
}

func TestACardHasOneSourceAndWaitsForItsOldHolders(t *testing.T) {
	r := draRig(t).withQuotas(cards("q", 0, 9))
	r.options.NoEvents = false
	r.setAllocatable("n1", " nvidia.com/gpu=2")
	r.start().refused(r.claiming("claim", wanting("memory: 1Gi")), "CardClaimMismatch")
	r.refused(r.claiming("all", wanting("memory: 1Gi", "allocationMode: All")), "cannot allocate all claims")
	r.remove("all")
	r.awaitEvent("InvalidRegistration", "a device plugin and gpu.inlay.dev both serve the node's NVIDIA cards")
	require.EqualValues(t, 2000, r.core.Ledger.Capacity())
	r.placed(Pod("plugin", wholeCard))

	r.setAllocatable("n1", "")
	r.awaitReason("claim", "CardAwaitsOldHolders")
	r.remove("plugin")
	r.bound("claim")

	r.setAllocatable("n1", " nvidia.com/gpu=2")
	r.refused(Pod("again", wholeCard), "CardAwaitsOldHolders")
	r.remove("claim")
	r.bound("again")
}

func TestSelectorsTaintsAndConstraintsHold(t *testing.T) {
	r := emptyDRARig(t)
	r.addNode(bareNode("n1"))
	slice := r.sliceOf("n1", dra.Name, inlayCard, 4)
	for i, numa := range []int64{0, 1, 1, 1} {
		slice.Spec.Devices[i].Attributes[dra.NUMAAttribute] = resourcev1.DeviceAttribute{IntValue: &numa}
	}
	r.publish(slice)
	rule := parsed[resourcev1.DeviceTaintRule](t, `{metadata: {name: r}, spec: {deviceSelector: {device: g1}, taint: {key: sick, effect: NoSchedule}}}`)
	_, err := r.client.ResourceV1().DeviceTaintRules().Create(t.Context(), &rule, metav1.CreateOptions{})
	require.NoError(t, err)

	r.start().placed(r.claiming("pair", wanting("", "count: 2")+"\nconstraints: [{matchAttribute: resource.kubernetes.io/numaNode}]"))
	require.Equal(t, []string{"n1/g2 81920Mi 0", "n1/g3 81920Mi 0"}, r.results("pair"))
	r.placed(r.claiming("tolerant", wanting("memory: 1Gi", onG1, "tolerations: [{key: sick, operator: Exists}]")))
	r.placed(r.claiming("most", wanting("memory: 60Gi")))
	require.Equal(t, []string{"n1/g0 61440Mi 0"}, r.results("most"))
	r.refused(r.claiming("waits", wanting("memory: 60Gi")), "CardClaimMismatch")
	require.NoError(t, r.client.ResourceV1().DeviceTaintRules().Delete(t.Context(), "r", metav1.DeleteOptions{}))
	r.bound("waits")
}

func TestACardWhosePartitionIsInUseTakesNobody(t *testing.T) {
	const driver = "gpu.nvidia.com"
	r := emptyDRARig(t)
	r.addNode(bareNode("n1"))
	slice, counters := r.sliceOf("n1", driver, nvidiaCard+"\nconsumesCounters: [{counterSet: g0, counters: {memory: {value: 80Gi}}}]", 1), r.sliceOf("n1", driver, "", 0)
	slice.Spec.Devices = append(slice.Spec.Devices, parsed[resourcev1.Device](t, `{name: mig, attributes: {type: {string: mig}}, consumesCounters: [{counterSet: g0, counters: {memory: {value: 10Gi}}}]}`))
	counters.Name, counters.Spec.SharedCounters = "counters", parsed[[]resourcev1.CounterSet](t, `[{name: g0, counters: {memory: {value: 80Gi}}}]`)
	slice.Spec.Pool.ResourceSliceCount, counters.Spec.Pool.ResourceSliceCount = 2, 2
	r.publish(slice)
	r.publish(counters)
	ofType := func(kind string) string {
		return wantingOf(driver, "", `selectors: [{cel: {expression: 'device.attributes["gpu.nvidia.com"].type == "`+kind+`"'}}]`)
	}
	r.start().placed(r.claiming("mig", ofType("mig")))
	require.Zero(t, r.milliOf("mig"))
	r.refused(r.claiming("card", ofType("gpu")), "CardPartitionInUse")
	r.remove("mig")
	r.bound("card")
	r.refused(r.claiming("mig-again", ofType("mig")), "cannot allocate all claims")
}

func TestAClaimForAnyVendorIsPackedBesideANIC(t *testing.T) {
	r := draRig(t)
	r.addDRANode("n2", dra.Name, "attributes: {vendor: {string: AMD}}", 1)
	r.publish(r.sliceOf("n1", "nic.example.com", "attributes: {speed: {int: 400}}", 1))
	r.start().addClaim("nic", wantingOf("nic.example.com", ""))
	r.placed(r.claiming("first", wanting("memory: 40Gi", onG1)))
	r.placed(using(r.claiming("both", wanting("memory: 20Gi")), "nic"))
	require.Equal(t, []string{"n1/g1 20480Mi 0"}, r.results("both"))
	require.Equal(t, []string{"n1/g0"}, r.results("nic"))
	r.placed(r.claiming("any", wanting("")))
	r.placed(r.claiming("other", wanting("")))
	require.ElementsMatch(t, []string{"n1/g0 81920Mi 0", "n2/g0"}, append(r.results("any"), r.results("other")...))
}

func TestADriverInTheConfigurationNeedsNoCode(t *testing.T) {
	r := emptyDRARig(t)
	r.options.DeviceConfigFile = file(t, `
inlay:
  vendors: [{name: Acme, resourceCountName: acme.example/npu}]
  drivers: [{name: npu.acme.example, vendor: Acme, types: npu, memoryCapacity: hbm}]`)
	r.addDRANode("n1", "npu.acme.example", "{allowMultipleAllocations: true, attributes: {type: {string: npu}}, capacity: {hbm: {value: 32Gi}}}", 1)
	r.start().placed(r.claiming("p", wantingOf("npu.acme.example", "hbm: 8Gi")))
	require.EqualValues(t, 250, r.milliOf("p"))
}

func TestAContainerWithTwoRequestsOfInlaysDriverIsRefused(t *testing.T) {
	r := draRig(t).start()
	r.addClaim("second", wanting("memory: 1Gi"))
	pod := using(r.claiming("p", wanting("memory: 1Gi")), "second")
	pod.Spec.Containers = []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "p"}, {Name: "second"}}}}}
	r.refused(pod, "container main uses the requests gpu and gpu")
}

func TestTemplatesAndExplanations(t *testing.T) {
	r := draRig(t).withQuotas().start()
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Name: "half"}}
	template.Spec.Spec.Devices = parsed[resourcev1.DeviceClaim](t, wanting("memory: 40Gi"))
	pod := Pod("p")
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: &template.Name}}
	r.refused(pod, "no claim has been made for it from the template half")
	_, err := r.client.ResourceV1().ResourceClaimTemplates("default").Create(t.Context(), template, metav1.CreateOptions{})
	require.NoError(t, err)
	r.bound("p")
	require.EqualValues(t, 500, r.milliOf("p"))
	r.pass(2 * time.Hour)
	days := r.core.Meter.Days(usage.Team(elasticquota.Default, "default"), time.Time{})
	require.InDelta(t, 3600, days[0].CardSeconds, 10, "half a card for two hours")

	r.refused(r.claiming("two", wanting("", "count: 2")), "CardInsufficientMemory")
	report := r.ask("two", explanation.Question{Pod: "two"})
	require.Equal(t, "n1", report.Nearest.Node)
	require.Contains(t, report.Nearest.Lacks[0], "it needs 81920 MiB and 0 cores, and 40960 MiB")
}

func TestAPodWithAClaimFromATemplateIsMoved(t *testing.T) {
	f := fleet{emptyDRARig(t), map[string]*corev1.Pod{}}
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Name: "card"}}
	template.Spec.Spec.Devices = parsed[resourcev1.DeviceClaim](t, wanting(""))
	_, err := f.client.ResourceV1().ResourceClaimTemplates("default").Create(t.Context(), template, metav1.CreateOptions{})
	require.NoError(t, err)
	f.start()
	for i := range 2 {
		f.addDRANode(fmt.Sprint("n", i), dra.Name, inlayCard, 2)
		f.put(i, fmt.Sprint("web-", i), Want{}, consenting, func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: &template.Name}}
		})
	}
	f.refused(f.claiming("big", wanting("", "count: 2")), "moving 1 pods")
	require.Len(t, f.finish(), 1)
	f.bound("big")
	require.Equal(t, 2, f.boundOf("web"))
}

func TestDryRunsKnowAClaimsChoicesAndLeaveNewNodesToTheAutoscaler(t *testing.T) {
	r := draRig(t).withQuotas(cards("closed", 0, 0)).start()
	r.placed(r.claiming("halves", wanting("memory: 40Gi", "count: 2")))
	pod := r.claiming("p", bigOrSmall)
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "later"}}
	r.create(pod)
	require.Equal(t, "n1", r.ask("p", explanation.Question{Pod: "p"}).Node)

	refusal := func(pod *corev1.Pod, node *ledger.Node) string {
		r.pass(0)
		pod.UID = "supposed"
		judge, err := r.core.Judge(t.Context(), pod)
		require.NoError(t, err)
		reason, err := judge(node)
		require.NoError(t, err)
		return reason
	}
	template := ledger.EmptyNode(r.vendors, bareNode("template"))
	require.Empty(t, refusal(using(Pod("q"), "p"), r.core.Ledger.Node("n1")))
	require.Empty(t, refusal(using(Pod("q"), "p"), template))
	require.Empty(t, refusal(r.claiming("unheard-of", wanting("memory: 1Ti")), template))
	require.Contains(t, refusal(inQuota("closed", using(Pod("q"), "p")), template), "Insufficient quotas")
}
