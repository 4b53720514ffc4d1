package containerspec

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/node/hostfs"
)

const podUID = "11111111-2222-3333-4444-555555555555"

func order(device hal.Device, cores, of int32) Order {
	return Order{
		Grant: &grant.Grant{PodUID: podUID, Container: "app", Parts: []grant.Part{{CardID: "c", MemoryMiB: 10, Cores: cores}}},
		Cards: []*inventory.Card{{Device: device, Entry: hami.Card{ID: "c", MemoryMiB: 100, Cores: of}}},
	}
}

func TestARealDCUComesWithItsFilesAndLibraries(t *testing.T) {
	root := t.TempDir()
	h := &Host{Root: hostfs.Root(root), HookDir: "/usr/local", VDevDir: t.TempDir(), DTKDir: "/opt/dtk"}
	require.NoError(t, errors.Join(os.MkdirAll(root+"/opt/dtk", 0o755), os.MkdirAll(root+"/data/hyhal", 0o755), os.Symlink("/data/hyhal", root+"/opt/hyhal")))
	device := hal.Device{Vendor: hal.DCU, Index: 3, Address: "0000:43:00.0", ComputeUnits: hal.Known(60), Files: []string{"/dev/dri/renderD131"}}
	got, err := h.Equip(order(device, 10, 100))
	require.NoError(t, err)
	require.Equal(t, &pluginapi.DeviceSpec{HostPath: "/dev/dri/renderD131", ContainerPath: "/dev/dri/renderD131", Permissions: "rw"}, got.Devices[2])
	require.Equal(t, []*pluginapi.Mount{
		{HostPath: "/data/hyhal", ContainerPath: "/opt/hyhal", ReadOnly: true},
		{HostPath: h.HookDir + "/vgpu/dcu/" + podUID + "_app_3_0_0_000000000000003f_0000000000000000", ContainerPath: "/etc/vdev/docker", ReadOnly: true},
		{HostPath: "/opt/dtk", ContainerPath: "/opt/hygondriver", ReadOnly: true},
	}, got.Mounts)

	require.NoError(t, os.Remove(root+"/data/hyhal"))
	require.Empty(t, h.Whole(order(device, 10, 100).Cards).Mounts, "the link dangles")

	device.ComputeUnits.Known = false
	_, err = h.Equip(order(device, 10, 100))
	require.ErrorContains(t, err, "--allow-unenforced-shares")
}

func TestRDNAGetsUnitsInPairs(t *testing.T) {
	got, err := new(Host).Equip(order(hal.Device{Vendor: hal.AMD, Architecture: "gfx1100"}, 7, 96))
	require.NoError(t, err)
	require.Equal(t, "0:0-5", got.Envs["HSA_CU_MASK"])
}

func FuzzVDCU(f *testing.F) {
	f.Add(podUID+"_app_3_1_2_000000000000003f_0000000000000001", "PciBusId: 0000:43:00.0\ncu_mask: 0x3f\ncu_mask: 0x1\ncu_mask: 0x2\nmem: 5 MiB\npipe_id: 1\n")
	f.Fuzz(func(t *testing.T, folder, file string) {
		v := parseFile(7, file)
		require.Equal(t, v, parseFile(7, v.file(v.card)))
		require.Equal(t, v.mask, maskOf(v.mask.units()))
		if v, valid := parseFolder(folder); valid {
			v.nameFolder("app")
			again, _ := parseFolder(v.folder)
			require.Equal(t, v, again)
		}
	})
}
