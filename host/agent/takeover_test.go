package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestHAMisRunningDCUPodsAreAdopted(t *testing.T) {
	r := newRig(t, "K100")
	r.annotate(r.vendor.RegisterKey, "DCU-0,4,65520,100,DCU-K100,0,true:DCU-1,4,65520,100,DCU-K100,0,true:")
	old := r.bind(Pod("old", Want{}, DCU(1, 4096, 25)), ",,0,0:;DCU-1,DCU,4096,25:;")
	r.patchPod("old", `{"metadata": {"annotations": {"hami.io/bind-phase": "success"}}, "status": {"phase": "Running"}}`)
	hostCopy := func(id, pipe int, mask string) string {
		return r.write(fmt.Sprintf("vdev/vdev%d.conf", id), fmt.Sprintf(
			"PciBusId: 0000:02:00.0\ncu_mask: 0x%s\ncu_mask: 0x0000000000000000\ncu_count: 30\nmem: 4096 MiB\ndevice_id: 1\nvdev_id: %d\npipe_id: %d\nenable: 1\n", mask, id, pipe))
	}
	live := []string{r.write(fmt.Sprintf("vgpu/dcu/%s_a_1_0_0_00000003fffffff0_0000000000000000/vdev0.conf", old.UID), ""), hostCopy(0, 0, "00000003fffffff0")}
	stale := []string{r.write("vgpu/dcu/00000000-0000-0000-0000-000000000000_a_1_1_1_f000000000000000_0000000000000000/vdev0.conf", ""), hostCopy(1, 1, "f000000000000000")}
	foreign := []string{hostCopy(2, 2, "0000000000000003"), r.write("vgpu/dcu/notes_of_mine/x", "")}

	r.start()
	require.Equal(t, "DCU-0,4,65520,100,DCU-K100,0,true,0,hami:DCU-1,4,65520,95,DCU-K100,0,true,1,hami:", r.node().Annotations[r.vendor.RegisterKey])
	require.Contains(t, r.kubelet.healthy("hygon.com/dcunum"), "DCU-1-fake-3")
	gone := func(paths []string) func() bool {
		return func() bool {
			_, folderErr := os.Stat(filepath.Dir(paths[0]))
			_, copyErr := os.Stat(paths[1])
			return folderErr != nil && copyErr != nil
		}
	}
	r.eventually("an ended pod's vDCU is removed", gone(stale))
	r.refuse(Pod("large", DCU(1, 1, 76)), "DCU-1,DCU,1,76:;", 1, "would hold 101")
	got := r.admit(Pod("new", DCU(1, 1, 5)), "DCU-1,DCU,1,5:;")[0]
	require.Contains(t, r.vdcu(got), "cu_mask: 0x0000003c0000000c\ncu_mask: 0x0000000000000000\ncu_count: 6\nmem: 1 MiB\ndevice_id: 0\nvdev_id: 1\npipe_id: 1\n")

	require.FileExists(t, live[0])
	require.FileExists(t, live[1])
	r.setPhase("old", corev1.PodSucceeded)
	r.eventually("the adopted vDCU is removed", gone(live))
	require.FileExists(t, foreign[0])
	require.FileExists(t, foreign[1])
}

func TestHAMisSettingsApplyAndFollowTheNodesLabels(t *testing.T) {
	r := newRig(t, "A10")
	r.write("vgpu/libvgpu.so", "")
	r.options.SplitCount = 7
	r.options.DeviceConfigFile = r.write("device-config.yaml", "nvidia: {deviceSplitCount: 5, deviceCoreScaling: 2}")
	r.options.NodeConfigFile = r.write("config.json", `{"nodeconfig": [{"nodelabelselector": {"matchLabels": {"pool": "dev"}},
		"devicememoryscaling": 1.5, "devicesplitcount": 3, "filterdevices": {"index": [0]}}]}`)
	r.start()
	cards := r.cards()
	want := hami.Card{ID: cards[1].ID, Index: 1, Slots: 5, MemoryMiB: 23028, Cores: 200, Type: "NVIDIA A10", Mode: "hami-core", Healthy: true}
	require.Equal(t, want, cards[1])

	r.patchNode(hami.MetadataPatch{Labels: map[string]string{"pool": "dev"}})
	r.awaitHealth(true)
	want.Slots, want.MemoryMiB = 3, 34542
	require.Equal(t, []hami.Card{want}, r.cards())
	require.Equal(t, []string{want.ID + "-0", want.ID + "-1", want.ID + "-2"}, r.kubelet.healthy("nvidia.com/gpu"))
	r.refuse(Pod("excluded", GPU(1, 1, 1)), cards[0].ID+",NVIDIA,1,1:;", 1, "offers no NVIDIA card")
}
