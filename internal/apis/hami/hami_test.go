package hami_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const percentage = "nvidia.com/gpumem-percentage"

func TestRequests(t *testing.T) {
	for name, test := range map[string]struct {
		want                   testkit.Want
		memory, percent, cores int
	}{
		"a bare NVIDIA card is whole":      {testkit.GPU(1, 0, -1), 0, 100, 100},
		"an NVIDIA share has no cores":     {testkit.GPU(1, 3000, -1), 3000, 0, 0},
		"a DCU share has all cores":        {testkit.DCU(1, 4096, -1), 4096, 0, 100},
		"cores alone take all memory":      {testkit.DCU(1, 0, 30), 0, 100, 30},
		"cores above 100 become 100":       {testkit.GPU(1, 1, 250), 1, 0, 100},
		"zero cores stay zero":             {testkit.GPU(1, 0, 0), 0, 100, 0},
		"a percentage":                     {testkit.GPU(1, 0, -1).With(percentage, "33"), 0, 33, 0},
		"MiB win over a percentage":        {testkit.GPU(1, 500, -1).With(percentage, "33"), 500, 0, 0},
		"the API server writes 8000 as 8k": {testkit.AMD(1, 0, 15).With("amd.com/gpumem", "8k"), 8000, 0, 15},
	} {
		requests, err := hami.DefaultVendors().Requests(testkit.Pod("p", test.want))
		require.NoError(t, err, name)
		r := requests[0]
		require.Equal(t, [3]int{test.memory, test.percent, test.cores}, [3]int{int(r.MemoryMib), int(r.MemoryPercent), int(r.CorePercent)}, name)
	}
}

func TestWhatIsNoRequest(t *testing.T) {
	amd := testkit.Pod("p", testkit.AMD(1, 0, -1))
	amd.Spec.Containers[0].Resources.Limits = nil
	for _, pod := range []*corev1.Pod{testkit.Pod("p", testkit.Want{"hygon.com/dcumem": "4096"}), testkit.Pod("p", testkit.GPU(0, 100, 1)), amd} {
		requests, err := hami.DefaultVendors().Requests(pod)
		require.NoError(t, err)
		require.Empty(t, requests)
	}
}

func TestBadRequestsSayWhatToWrite(t *testing.T) {
	for message, want := range map[string]testkit.Want{
		"nvidia.com/gpumem is 8Gi, but it counts MiB, not bytes; write 8192":    testkit.GPU(1, 0, -1).With("nvidia.com/gpumem", "8Gi"),
		"nvidia.com/gpumem is 512Mi, but it counts MiB, not bytes; write 512":   testkit.GPU(1, 0, -1).With("nvidia.com/gpumem", "512Mi"),
		"hygon.com/dcumem is 2G, but it counts MiB, not bytes; write 1908":      testkit.DCU(1, 0, -1).With("hygon.com/dcumem", "2G"),
		"nvidia.com/gpumem is -1; write a positive number of MiB":               testkit.GPU(1, 0, -1).With("nvidia.com/gpumem", "-1"),
		"nvidia.com/gpucores is -5; write a percentage from 0 to 100":           testkit.GPU(1, 0, -1).With("nvidia.com/gpucores", "-5"),
		"amd.com/gpucores is 101; write a percentage from 1 to 100":             testkit.AMD(1, 0, 101),
		"nvidia.com/gpumem-percentage is 150; write a percentage from 0 to 100": testkit.GPU(1, 0, -1).With(percentage, "150"),
		"nvidia.com/gpu is 4294967297; write a number of cards up to 256":       testkit.GPU(1<<32+1, 0, -1),
	} {
		_, err := hami.DefaultVendors().Requests(testkit.Pod("p", want))
		require.EqualError(t, err, "container a: "+message)
	}
}

func TestRegistrations(t *testing.T) {
	cards, err := hami.DecodeCards("DCU-a,4,32768,100,DCU-K100,0,true::DCU-b,4,1,100,DCU-,1,false,3,hami:")
	require.NoError(t, err)
	require.Equal(t, []hami.Card{
		{ID: "DCU-a", Slots: 4, MemoryMiB: 32768, Cores: 100, Type: "DCU-K100", Healthy: true, Mode: "hami-core"},
		{ID: "DCU-b", Slots: 4, MemoryMiB: 1, Cores: 100, Type: "DCU-", NUMA: 1, Index: 3, Mode: "hami"},
	}, cards)

	cards, err = hami.DecodeCards(`[{"id":"GPU-a","index":1,"count":10,"devmem":24000,"devcore":100,"type":"NVIDIA A10","numa":1,"migProfiles":[]}]`)
	require.NoError(t, err)
	require.Equal(t, []hami.Card{{ID: "GPU-a", Index: 1, Slots: 10, MemoryMiB: 24000, Cores: 100, Type: "NVIDIA A10", NUMA: 1, Mode: "hami-core"}}, cards)

	for _, bad := range []string{
		"DCU-a,4,32768,100,DCU-K100,0,true", "DCU-a,4,32768,100,DCU-K100,0,true,0:", "a,4,1,100,T,0,yes:", "a,4,4294967296,100,T,0,true:",
		"a,4,1,100,T,0,true,-1,hami:", `[{"id":"a"},{"id":"a"}]`, `[{"id":"a;b"}]`, `[{"id":"a","devmem":-1}]`, `[{"id":"a"}`,
	} {
		_, err := hami.DecodeCards(bad)
		require.Error(t, err, bad)
	}
}

func rowsPod() (*corev1.Pod, []hami.Request) {
	pod := testkit.Pod("p", testkit.DCU(2, 2048, 25), testkit.Want{})
	pod.Spec.InitContainers = []corev1.Container{testkit.Want{}.Container("init")}
	requests, _ := hami.DefaultVendors().Requests(pod)
	return pod, requests
}

func TestAllocationsAreWrittenWithEveryRowAndReadInAnyVersionsForm(t *testing.T) {
	pod, requests := rowsPod()
	allocation := hami.Allocation{{{CardID: "DCU-a", Type: "DCU", MemoryMiB: 2048, Cores: 25}, {CardID: "DCU-b", Type: "DCU", MemoryMiB: 2048, Cores: 25}}}
	const row = "DCU-a,DCU,2048,25:DCU-b,DCU,2048,25:"
	require.Equal(t, map[string]string{
		"hami.io/dcu-devices-allocated": ";" + row + ";;", "hami.io/dcu-devices-to-allocate": ";" + row + ";;",
		"hami.io/vgpu-node": "n", "hami.io/vgpu-time": "7", "hami.io/bind-time": "7", "hami.io/bind-phase": "allocating",
	}, allocation.Annotations(pod, requests, "n", time.Unix(7, 0)))

	for _, value := range []string{";" + row + ";;", row + ";", ",,0,0:;" + row + ";,,0,0:;", "DCU-a,DCU,2048,25,extra:DCU-b,DCU,2048,25:"} {
		pod.Annotations["hami.io/dcu-devices-allocated"] = value
		read, err := hami.ReadAllocation(pod, requests)
		require.NoError(t, err)
		require.Equal(t, allocation, read, value)
	}
	pod.Annotations["hami.io/dcu-devices-allocated"] = "DCU-a,DCU,-2048,25:;"
	_, err := hami.ReadAllocation(pod, requests)
	require.ErrorContains(t, err, "not a whole number")
}

func TestTopologyCountsOnlyLinksThatBothEndsReport(t *testing.T) {
	topology, err := hami.DecodeTopology(`{"version":1,"cards":["a","b","c"],"links":[".xx","x.p",".p."]}`)
	require.NoError(t, err)
	const fabric, pcie = byte(abi.Link_LINK_FABRIC), byte(abi.Link_LINK_PCIE_SWITCH)
	require.Equal(t, [][]byte{{0, pcie, 0, 0}, {pcie, 0, fabric, 0}, {0, fabric, 0, 0}, {0, 0, 0, 0}}, topology.Matrix([]string{"c", "b", "a", "other"}))
	_, err = hami.DecodeTopology(`{"version":2}`)
	require.ErrorContains(t, err, "version 2 is unknown")
}

func withConfig(t *testing.T, text string) (hami.Vendors, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "device-config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return hami.DefaultVendors().WithConfigFile(path)
}

func TestDeviceConfig(t *testing.T) {
	vendors, err := withConfig(t, "\ufeffnvidia:\r\n  resourceCountName: nvidia.com/vgpu\r\n  memoryFactor: 1024\r\n  defaultGPUNum: 1\r\n  deviceSplitCount: 10\r\n"+
		"cambricon:\r\n  resourceCountName: cambricon.com/vmlu\r\n")
	require.NoError(t, err)
	requests, err := vendors.Requests(testkit.Pod("p", testkit.Want{"nvidia.com/vgpu": "1", "nvidia.com/gpumem": "8", "cambricon.com/vmlu": "1"}))
	require.NoError(t, err)
	require.Len(t, requests, 1)
	require.EqualValues(t, 8192, requests[0].MemoryMib)

	for text, want := range map[string]string{
		"nvidia:\n  resourceCountNam: a.com/b":      `line 2: unknown key "resourceCountNam"; did you mean "resourceCountName"?`,
		"nvida: {}":                                 `line 1: unknown key "nvida"; did you mean "nvidia"?`,
		"amd:\n  resourceCountName: gpu":            `line 2: resourceCountName is "gpu"; write a name like example.com/gpu`,
		"amd:\n  resourceCountName: nvidia.com/gpu": "nvidia.com/gpu is used twice",
		"inlay:\n  vendors:\n    - name: X":         "line 3: a vendor needs a name",
		"apiVersion: v1\nkind: ConfigMap\ndata: {}": "give the file inside the ConfigMap",
	} {
		_, err := withConfig(t, text)
		require.ErrorContains(t, err, want)
	}
}

func FuzzAnnotations(f *testing.F) {
	for _, seed := range []string{
		"DCU-a,4,32768,100,DCU-K100,0,true:", `[{"id":"a","count":1,"health":true}]`, ";DCU-a,DCU,2048,25:DCU-b,DCU,1,2:;;",
		"2026-03-01T10:00:00Z,ml,p1", `{"version":1,"cards":["a","b"],"links":[".x","x."]}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if cards, err := hami.DecodeCards(value); err == nil && len(cards) > 0 {
			encoded, err := json.Marshal(cards)
			require.NoError(t, err)
			if again, err := hami.DecodeCards(string(encoded)); err == nil { // Bad UTF-8 can make two ids one.
				require.Len(t, again, len(cards))
			}
		}
		pod, requests := rowsPod()
		pod.Annotations["hami.io/dcu-devices-allocated"] = value
		if allocation, err := hami.ReadAllocation(pod, requests); err == nil {
			pod.Annotations = allocation.Annotations(pod, requests, "n", time.Time{})
			again, err := hami.ReadAllocation(pod, requests)
			require.NoError(t, err)
			require.Equal(t, allocation, again)
		}
		if lock, err := hami.ParseLock(value); err == nil && lock.Pod != "" {
			require.Contains(t, lock.String(), ","+lock.Namespace+","+lock.Pod)
		}
		if topology, err := hami.DecodeTopology(value); err == nil {
			require.Len(t, topology.Matrix(topology.Cards), len(topology.Cards))
		}
	})
}
