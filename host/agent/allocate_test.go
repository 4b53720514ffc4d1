package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stesting "k8s.io/client-go/testing"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestDCUSharesGetVDCUsWithDisjointMasks(t *testing.T) {
	r := newRig(t, "K100").start()
	got := r.admit(Pod("two", DCU(1, 4096, 25), Want{}, DCU(1, 0, 40)), "$1,DCU,4096,25:;;$1,DCU,61424,40:;")
	require.Equal(t, []string{"/dev/kfd rwm", "/dev/mkfd rwm", "/dev/dri/card1 rw", "/dev/dri/renderD129 rw"}, files(got[0]))
	first := "PciBusId: 0000:02:00.0\ncu_mask: 0x000000003fffffff\ncu_mask: 0x0000000000000000\ncu_count: 30\nmem: 4096 MiB\ndevice_id: 0\nvdev_id: 0\npipe_id: 0\nenable: 1\n"
	require.Equal(t, first, r.vdcu(got[0]))
	require.Equal(t, strings.Replace(first, "device_id: 0", "device_id: 1", 1), r.read(r.dir, "vdev/vdev0.conf"))
	require.Contains(t, r.vdcu(got[1]), "cu_mask: 0xffffffffc0000000\ncu_mask: 0x0000000000003fff\ncu_count: 48\nmem: 61424 MiB\ndevice_id: 0\nvdev_id: 1\npipe_id: 1\n")
	require.Equal(t, ";;;", r.pod("two").Annotations[r.vendor.ToAllocateKey])

	coresOnly := r.admit(Pod("cores-only", DCU(1, 0, 5)), "$0,DCU,65520,5:;")
	require.Contains(t, r.vdcu(coresOnly[0]), "cu_mask: 0x000000000000003f\ncu_mask: 0x0000000000000000\ncu_count: 6\nmem: 65520 MiB\ndevice_id: 0\nvdev_id: 2\npipe_id: 0\n")

	r.setPhase("two", corev1.PodSucceeded)
	require.NoError(t, r.client.CoreV1().Pods(metav1.NamespaceDefault).Delete(t.Context(), "cores-only", metav1.DeleteOptions{}))
	r.eventually("both copies of each file are removed", func() bool {
		copies, _ := os.ReadDir(filepath.Join(r.dir, "vdev"))
		folders, _ := os.ReadDir(filepath.Join(r.dir, "vgpu/dcu"))
		return len(copies)+len(folders) == 0
	})
	r.refuse(Pod("two-shares", DCU(2, 100, 10)), "$0,DCU,100,10:$1,DCU,100,10:;", 2, "only one vDCU")
	whole := r.admit(Pod("whole", DCU(2, 0, -1)), "$0,DCU,65520,100:$1,DCU,65520,100:;")[0]
	require.Len(t, whole.Devices, 6)
	require.Empty(t, whole.Mounts)
}

func TestAMDMasksStayDisjointAcrossARestart(t *testing.T) {
	r := newRig(t, "MI210").start()
	got := r.admit(Pod("a", AMD(1, 8000, 15)), "$1,MI210,8000,15:;")[0]
	require.Equal(t, map[string]string{"HSA_CU_MASK": "0:0-14", "HIP_DEVICE_MEMORY_LIMIT": "8000m"}, got.Envs)
	require.Equal(t, []string{"/dev/kfd rw", "/dev/dri/card1 rw", "/dev/dri/renderD129 rw"}, files(got))
	got = r.admit(Pod("b", AMD(2, 100, 10)), "$1,MI210,100,10:$0,MI210,100,10:;")[0]
	require.Equal(t, "0:0-9;1:15-24", got.Envs["HSA_CU_MASK"], "ROCm numbers cards in the host's order")

	r.stop()
	r.setPhase("a", corev1.PodFailed)
	r.patchPod("b", `{"metadata": {"annotations": {"hami.io/amd-devices-allocated": null}}}`) // Its owner can.
	r.start()
	require.Equal(t, "0:0-14,25-29", r.admit(Pod("c", AMD(1, 100, 20)), "$1,MI210,100,20:;")[0].Envs["HSA_CU_MASK"])
}

func TestAnInitContainersShareGoesToTheApp(t *testing.T) {
	r := newRig(t, "MI210").start()
	pod := Pod("p", AMD(1, 100, 50))
	pod.Spec.InitContainers = []corev1.Container{AMD(1, 100, 4).Sidecar("sidecar"), AMD(1, 100, 97).Container("init")}
	got := r.admit(pod, "$0,MI210,100,4:;$0,MI210,100,100:;$0,MI210,100,52:;")
	for i, mask := range []string{"0:0-3", "0:4-103", "0:4-55"} {
		require.Equal(t, mask, got[i].Envs["HSA_CU_MASK"])
	}
	r.refuse(Pod("early", AMD(1, 100, 47)), "$0,MI210,100,48:;", 1, "has 104 cores, but its containers would hold 152")
	r.patchPod("p", `{"status": {"initContainerStatuses": [{"name": "init", "state": {"terminated": {"exitCode": 0}}}]}}`)
	require.Equal(t, "0:56-103", r.admit(Pod("late", AMD(1, 100, 47)), "$0,MI210,100,48:;")[0].Envs["HSA_CU_MASK"])
}

func TestNVIDIASharesNeedTheLibraryOrAFlag(t *testing.T) {
	r := newRig(t, "A10").start()
	cards := r.cards()
	require.True(t, r.vendor.Describe(cards[0]).WholeOnly)
	r.refuse(Pod("refused", GPU(1, 3000, 0)), "$0,NVIDIA,3000,0:;", 1, "--allow-unenforced-shares")
	require.Equal(t, cards[0].ID, r.admit(Pod("whole", GPU(1, 0, -1)), "$0,NVIDIA,23028,100:;")[0].Envs["NVIDIA_VISIBLE_DEVICES"])
	r.setPhase("whole", corev1.PodSucceeded)

	r.stop()
	r.options.AllowUnenforcedShares, r.options.MemoryScaling, r.options.NoCoreLimit = true, 1.5, true
	r.start()
	want := map[string]string{
		"NVIDIA_VISIBLE_DEVICES": cards[1].ID + "," + cards[0].ID, "CUDA_DEVICE_SM_LIMIT": "30",
		"CUDA_DEVICE_MEMORY_LIMIT_0": "3000m", "CUDA_DEVICE_MEMORY_LIMIT_1": "3000m",
	}
	const rows = "$1,NVIDIA,3000,30:$0,NVIDIA,3000,30:;"
	got := r.admit(Pod("unenforced", GPU(2, 3000, 30)), rows)[0]
	require.Equal(t, want, got.Envs)
	require.Empty(t, got.Mounts)

	library, vgpu := r.write("vgpu/libvgpu.so", ""), filepath.Join(r.dir, "vgpu")
	pod := Pod("limited", GPU(2, 3000, 30), GPU(2, 3000, 30))
	pod.Spec.Containers[1].Env = []corev1.EnvVar{{Name: "CUDA_DISABLE_CONTROL", Value: "true"}}
	both := r.admit(pod, rows+rows)
	require.Subset(t, both[0].Envs, want)
	require.Subset(t, both[0].Envs, map[string]string{"CUDA_OVERSUBSCRIBE": "true", "GPU_CORE_UTILIZATION_POLICY": "disable"})
	require.Equal(t, vgpu, filepath.Dir(both[0].Envs["CUDA_DEVICE_MEMORY_SHARED_CACHE"]))
	require.Equal(t, map[string]string{
		library: library + " ro", vgpu: vgpu + "/containers/" + string(pod.UID) + "_a",
		"/tmp/vgpulock": vgpu + "/locks", "/etc/ld.so.preload": vgpu + "/ld.so.preload ro",
	}, mounts(both[0]))
	require.Equal(t, library+"\n", r.read(vgpu, "ld.so.preload"))
	require.NotContains(t, mounts(both[1]), "/etc/ld.so.preload")
}

func TestAnAssignmentThatDoesNotFitIsRefused(t *testing.T) {
	r := newRig(t, "MI210")
	r.options.SplitCount = 2
	r.start()
	r.admit(Pod("tenant", AMD(1, 60000, 50)), "$0,MI210,60000,52:;")
	r.admit(Pod("pair", AMD(1, 1, 1), AMD(1, 1, 1)), "$1,MI210,1,1:;$1,MI210,1,1:;")
	for name, c := range map[string]struct {
		cards       int
		rows, cause string
	}{
		"memory":     {1, "$0,MI210,5521,1:;", "has 65520 MiB, but its containers would hold 65521"},
		"cores":      {1, "$0,MI210,1,53:;", "has 104 cores, but its containers would hold 105"},
		"slots":      {1, "$1,MI210,1,1:;", "takes 2 containers, but would have 3"},
		"unknown":    {1, "AMD-elsewhere,MI210,1,1:;", `offers no AMD card "AMD-elsewhere"`},
		"twice":      {2, "$0,MI210,1,1:$0,MI210,1,1:;", "is named twice"},
		"too-few":    {2, "$0,MI210,1,1:;", "device number not matched"},
		"empty":      {1, "$0,MI210,0,0:;", "is empty"},
		"unreadable": {1, "$0,MI210,lots,1:;", "not a whole number"},
		"unassigned": {1, "", "give it Inlay's schedulerName"},
	} {
		r.refuse(Pod(name, AMD(int64(c.cards), 1, 1)), c.rows, c.cards, c.cause)
	}
	_, err := r.ask(1)
	require.ErrorContains(t, err, "no pod on the node waits")
	r.admit(Pod("exact", AMD(1, 5520, 50)), "$0,MI210,5520,52:;")
}

func (r *rig) podListings() (count int) {
	for _, action := range r.client.Actions() {
		if _, isList := action.(k8stesting.ListActionImpl); isList && action.GetResource().Resource == "pods" {
			count++
		}
	}
	return count
}

func TestPodsThatPassedTheSchedulerByFailAlone(t *testing.T) {
	r := newRig(t, "MI210").start()
	r.bind(Pod("before", AMD(1, 1, 1)), "")
	r.bind(Pod("ours", AMD(1, 700, 1)), "$0,MI210,700,1:;")
	r.bind(Pod("after", AMD(1, 1, 1)), "")
	for _, turn := range []struct{ pod, refusal string }{
		{"static", "no pod on the node waits"}, {"before", "pod default/before: no cards"}, {"ours", ""}, {"after", "pod default/after: no cards"},
	} {
		r.kubelet.reach(turn.pod)
		got, err := r.ask(1)
		if turn.refusal != "" {
			require.ErrorContains(t, err, turn.refusal)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, "700m", got.Envs["HIP_DEVICE_MEMORY_LIMIT"])
	}
}

func TestAMirrorPodIsNeitherServedNorCounted(t *testing.T) {
	r := newRig(t, "MI210").start()
	for _, name := range []string{"waiting", "running"} {
		mirror := Pod(name, AMD(1, 0, -1))
		mirror.Annotations[corev1.MirrorPodAnnotationKey] = "x"
		r.bind(mirror, "$0,MI210,65520,104:;")
	}
	r.setPhase("running", corev1.PodRunning)
	require.Equal(t, "700m", r.admit(Pod("ours", AMD(1, 700, 1)), "$0,MI210,700,1:;")[0].Envs["HIP_DEVICE_MEMORY_LIMIT"])
}

func TestAPodCreatedWithItsNodeAndItsAssignmentIsRefused(t *testing.T) {
	r := newRig(t, "MI210").start()
	r.bind(Pod("forged", AMD(1, 1, 1)), "$0,MI210,1,1:;")
	r.patchPod("forged", `{"status": {"conditions": null}}`) // It had no Binding.
	_, err := r.ask(1)
	require.ErrorContains(t, err, "give it Inlay's schedulerName, and no nodeName")
}

func TestACallThatTwoPodsCouldBeBehindWaits(t *testing.T) {
	r := newRig(t, "MI210").start()
	r.bind(Pod("stranger", AMD(1, 1, 1)), "")
	r.bind(Pod("ours", AMD(1, 700, 1)), "$0,MI210,700,1:;")
	before, answers := r.podListings(), make(chan string, 1)
	go func() {
		got, _ := r.ask(1)
		answers <- got.GetEnvs()["HIP_DEVICE_MEMORY_LIMIT"]
	}()
	r.eventually("the agent looks again", func() bool { return r.podListings() >= before+2 })
	require.Empty(t, answers)
	r.setPhase("stranger", corev1.PodFailed)
	require.Equal(t, "700m", <-answers)
}

func TestAPodThatARestartLeftHalfServedGetsNoOtherContainersShare(t *testing.T) {
	r := newRig(t, "MI210").start()
	r.bind(Pod("p", AMD(1, 1, 1), AMD(1, 2, 1)), "$0,MI210,1,1:;$1,MI210,2,1:;")
	_, err := r.ask(1)
	require.NoError(t, err)
	r.save(r.pod("p"), "a")
	r.restartKubelet()
	_, err = r.ask(1)
	require.ErrorContains(t, err, "restarted while it was being admitted")
}

func TestAPodWhoseAnswersTheKubeletSavedDoesNotHoldUpTheNextAfterARestart(t *testing.T) {
	r := newRig(t, "MI210").start()
	r.bind(Pod("served", AMD(1, 1, 1), AMD(1, 2, 1)), "$0,MI210,1,1:;$1,MI210,2,1:;")
	for range 2 {
		_, err := r.ask(1)
		require.NoError(t, err)
	}
	r.bind(Pod("next", AMD(1, 300, 1)), "$0,MI210,300,1:;")
	r.save(r.pod("served"), "a", "b")
	r.restartKubelet()
	got, err := r.ask(1)
	require.NoError(t, err)
	require.Equal(t, "300m", got.Envs["HIP_DEVICE_MEMORY_LIMIT"])
}

func TestAHandOverLastsUntilTheKubeletHasSavedTheAnswer(t *testing.T) {
	r := newRig(t, "MI210").start()
	pod := r.bind(Pod("p", AMD(1, 1, 1)), "$0,MI210,1,1:;")
	r.save(pod)
	_, err := r.ask(1)
	require.NoError(t, err)
	// The agent has been through all its pods by the time it marks a later one.
	r.bind(Pod("later", AMD(1, 1, 1)), "$1,MI210,1,1:;")
	r.setPhase("later", corev1.PodRunning)
	r.awaitMark("later", hami.PhaseSuccess)
	require.Equal(t, hami.PhaseAllocating, r.pod("p").Annotations[hami.BindPhaseKey])
	r.save(pod, "a")
	r.awaitMark("p", hami.PhaseSuccess)
}

func TestTheKubeletIsSteeredToTheAssignedCardAndHAMisLockIsReleased(t *testing.T) {
	r := newRig(t, "K100").start()
	r.annotate(hami.LockKey, hami.Lock{Time: time.Now(), Namespace: "default", Pod: "p"}.String())
	r.bind(Pod("p", DCU(1, 1, 1)), "$1,DCU,1,1:;")
	request := &pluginapi.ContainerPreferredAllocationRequest{AvailableDeviceIDs: r.kubelet.healthy("hygon.com/dcunum"), AllocationSize: 1}
	r.eventually("a slot of card 1 is preferred", func() bool {
		response, err := r.kubelet.plugin("hygon.com/dcunum").GetPreferredAllocation(t.Context(),
			&pluginapi.PreferredAllocationRequest{ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{request}})
		require.NoError(t, err)
		return strings.Join(response.ContainerResponses[0].DeviceIDs, " ") == r.cards()[1].ID+"-fake-0"
	})
	require.Contains(t, r.node().Annotations, hami.LockKey)
	_, err := r.ask(1)
	require.NoError(t, err)
	r.eventually("the lock is released", func() bool { return r.node().Annotations[hami.LockKey] == "" })
}
