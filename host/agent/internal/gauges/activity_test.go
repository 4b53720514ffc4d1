package gauges

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/allocate"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

type fixedMeter map[string]hal.Usage

func (m fixedMeter) Usage(context.Context) (map[string]hal.Usage, error) { return m, nil }

// Pods a and b share card 0, and run processes 1 and 2. Pod b has card 1 too.
func TestOnlyAPodThatIsSeenToDoNothingRests(t *testing.T) {
	var cards inventory.Inventory
	var pods []*corev1.Pod
	dir := t.TempDir()
	for i, name := range []string{"a", "b"} {
		id := strconv.Itoa(i)
		cards = append(cards, &inventory.Card{Device: hal.Device{ID: id, Memory: hal.Known[hal.MiB](1000)}, Entry: hami.Card{ID: id}, From: hami.DefaultVendors()[0]})
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{ContainerID: "containerd://id-" + name}}
		pods = append(pods, pod)
		require.NoError(t, os.Mkdir(filepath.Join(dir, strconv.Itoa(i+1)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, strconv.Itoa(i+1), "cgroup"), []byte("0::/id-"+name), 0o600))
	}
	tenants := []allocate.Tenant{
		{Pod: pods[0], Part: grant.Part{CardID: "0", MemoryMiB: 250}}, {Pod: pods[1], Part: grant.Part{CardID: "0", MemoryMiB: 100, Cores: 50}},
		{Pod: pods[1], Part: grant.Part{CardID: "1", MemoryMiB: 1000}},
	}
	resting := func(first, second hal.Usage) map[types.UID]int64 {
		found, err := Collector{
			Meter: fixedMeter{"0": first, "1": second}, Cards: func() inventory.Inventory { return cards }, Pods: func() []*corev1.Pod { return pods },
			Tenants: func(context.Context) ([]allocate.Tenant, error) { return tenants, nil }, ProcDir: dir,
		}.Resting(t.Context())
		require.NoError(t, err)
		return found
	}
	load := func(percent hal.Percent, processes ...hal.Process) hal.Usage {
		return hal.Usage{Utilization: hal.Known(percent), Processes: hal.Known(processes)}
	}
	process := func(pid int, percent hal.Percent) hal.Process {
		return hal.Process{PID: pid, Utilization: hal.Known(percent)}
	}
	require.Equal(t, map[types.UID]int64{"a": 250, "b": 1500}, resting(load(0, hal.Process{PID: 1}), load(0)))
	for name, c := range map[string]struct {
		first, second hal.Usage
		rest          []types.UID
	}{
		"work on one of two cards":            {load(0), load(5), []types.UID{"a"}},
		"a neighbour's work":                  {load(9, process(1, 9), process(2, 0)), load(0), []types.UID{"b"}},
		"a neighbour's process alone":         {load(9, hal.Process{PID: 2}), load(0), []types.UID{"a"}},
		"two processes and no figure of each": {load(9, hal.Process{PID: 1}, hal.Process{PID: 2}), load(0), nil},
		"a process that cannot be placed":     {load(9, process(77, 9)), load(0), nil},
		"a card that reports nothing":         {load(0), hal.Usage{}, []types.UID{"a"}},
	} {
		require.Equal(t, c.rest, slices.Sorted(maps.Keys(resting(c.first, c.second))), name)
	}
}
