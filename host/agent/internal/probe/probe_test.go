//go:build linux

package probe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/runq"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

func TestTheNodesMetrics(t *testing.T) {
	want := map[crane.Metric]float64{
		"cpu_total_usage": 1200, "cpu_total_utilization": 60, "exclusive_cpu_idle": 600,
		"memory_total_usage": 3 << 30, "memory_total_utilization": 75,
		"cpu_load_1_min": 1.5, "cpu_load_5_min": 2.5, "cpu_load_15_min": 3.5,
		"cpu_pressure_some": 10, "memory_pressure_some": 20, "memory_pressure_full": 2, "io_pressure_some": 30, "io_pressure_full": 3,
		"disk_read_kibps": 100, "disk_write_kibps": 300, "disk_read_iops": 3, "disk_write_iops": 4, "disk_read_utilization": 25,
		"network_receive_kibps": 8, "network_sent_kibps": 16, "network_receive_pckps": 5, "network_sent_pckps": 6, "network_drop_in": 1, "network_drop_out": 2,
	}
	sample := newTree(t, true, false).second(slices.Collect(maps.Keys(want))...)
	for metric, value := range want {
		got := values(t, sample, metric, "")
		require.Len(t, got, 1, metric)
		require.InDelta(t, value, got[0], 1e-6, metric)
	}
	require.Len(t, values(t, sample, crane.DiskRead, "diskName=vda"), 1)
	require.Empty(t, values(t, sample, crane.NetworkSent, "NetInterface!=eth0"))
}

func TestPodsUnderEachVersionAndDriver(t *testing.T) {
	// Of 1,050 waits, the last 50 lie from 2,048 to 4,096 µs.
	const p99 = 2048 + 2048*39.5/50
	want := map[crane.Metric][]float64{
		"container_cpu_total_usage": {0.6, 0.5}, "container_cpu_quota": {25_000, -1}, "container_cpu_period": {50_000, 50_000},
		"container_cpu_limit": {1024, 1024}, "container_sched_run_queue_time": {16_000, 16_000},
		"pod_cpu_pressure": {7}, "pod_run_queue_latency_p50": {12.2}, "pod_run_queue_latency_p99": {p99},
	}
	for _, layout := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
		t.Run(fmt.Sprint("v2 and systemd ", layout), func(t *testing.T) {
			r := newTree(t, layout[0], layout[1])
			pod, static := r.addPod("app"), r.addPod("static")
			static.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "0123456789abcdef0123456789abcdef"}
			sample := r.second(slices.Collect(maps.Keys(want))...)
			require.Equal(t, &qos.PodUse{Rated: true, CPUMilli: 600, MemoryBytes: 3 << 20, Containers: []*qos.Container{
				{Name: "main", ID: fmt.Sprintf("%064x", 1), CPUMilli: hal.Known(500.0), Quota: 25_000, Period: 50_000},
			}}, sample.Use(pod))
			require.True(t, sample.Use(static).Rated)
			for metric, value := range want {
				got := values(t, sample, metric, "PodNamespace=team,PodName=app,HasExtRes=false")
				require.Len(t, got, len(value), metric)
				require.InDeltaSlice(t, value, got, 0.01, metric)
			}
			require.Equal(t, []float64{0.6}, values(t, sample, crane.ContainerCPUUsage, "PodName=app,ContainerId="))
		})
	}
}

func TestWhatCannotBeReadIsAbsentAndStartsAfresh(t *testing.T) {
	r := newTree(t, true, true)
	gone, _ := r.addPod("gone"), r.addPod("stays")
	r.second()
	own, _ := r.advance().paths(gone)
	require.NoError(t, errors.Join(os.RemoveAll(filepath.Join(r.CgroupDir, own)), os.Remove(filepath.Join(r.ProcDir, "stat"))))
	sample, err := r.measure()
	require.ErrorContains(t, err, "CPU: open ")
	require.NotContains(t, err.Error(), "pods")
	require.Nil(t, sample.Use(gone))
	require.Empty(t, values(t, sample, crane.CPUUsage, ""))
	require.NotEmpty(t, values(t, sample, crane.MemoryUsage, ""))

	sample, err = r.advance().measure()
	require.NoError(t, err)
	require.False(t, sample.Use(gone).Rated)
	require.Empty(t, values(t, sample, crane.CPUUsage, ""))

	r.advance().write(r.CgroupDir, own+"/cpu.stat", "nr_periods 5")
	sample, err = r.measure()
	require.ErrorContains(t, err, "cpu.stat lacks a number")
	require.Nil(t, sample.Use(gone))
}

func TestTheWrongFolderIsNamed(t *testing.T) {
	r := newTree(t, true, false)
	r.advance().addPod("unseen")
	_, err := r.measure()
	require.ErrorContains(t, err, "has the control group of no running pod; mount the host's")
	r.Rest()
	r.CgroupDir = t.TempDir()
	_, err = r.measure()
	require.ErrorContains(t, err, "has no control groups of version 1 or 2")
}

func TestWithoutEBPFItSaysSoOnceAndEstimates(t *testing.T) {
	r := newTree(t, true, false)
	var logged []string
	r.ctx = klog.NewContext(r.ctx, funcr.New(func(_, line string) { logged = append(logged, line) }, funcr.Options{}))
	r.NoBPF, r.attach = false, func() (*runq.Tracer, error) { return nil, os.ErrPermission }
	pod := r.addPod("app")
	r.second(crane.PodLatencyP99)
	r.Rest()
	require.Len(t, values(t, r.second(crane.PodLatencyP99), crane.PodLatencyP99, ""), 1)
	require.False(t, r.Waits()[pod.UID].Traced)
	require.Len(t, logged, 1)
	require.Contains(t, logged[0], "permission denied")
}

func TestProcessesOnCardsAreTracedToPods(t *testing.T) {
	r := newTree(t, true, true)
	over, idle, intruder := r.addPod("over"), r.addPod("idle"), r.addPod("intruder")
	for pid, pod := range []*corev1.Pod{over, over, intruder} {
		_, container := r.paths(pod)
		r.write(r.ProcDir, fmt.Sprint(20+pid, "/cgroup"), "0::/../../%s", container)
	}
	r.write(r.ProcDir, "23/cgroup", "0::/system.slice/podman.service")
	var processes []hal.Process
	for pid := 20; pid <= 23; pid++ {
		processes = append(processes, hal.Process{PID: pid, Memory: hal.Known[hal.MiB](600)})
	}
	r.Cards = func(context.Context, *qos.Sample) ([]qos.Card, error) {
		return []qos.Card{{
			Device: hal.Device{ID: "a", Index: 3, Vendor: hal.AMD, Memory: hal.Known[hal.MiB](9600)}, Shares: map[*corev1.Pod]hal.MiB{over: 1000, idle: 1000},
			Usage: hal.Usage{Memory: hal.Known[hal.MiB](2400), Utilization: hal.Known[hal.Percent](80), Power: hal.Known[hal.Watts](250), Processes: hal.Known(processes)},
		}}, nil
	}
	sample := r.second(qos.CardMetrics...)
	for metric, want := range map[crane.Metric][]float64{
		"gpu_utilization": {80}, "gpu_memory_usage": {2400 << 20}, "gpu_memory_utilization": {25}, "gpu_power": {250}, "gpu_temperature": nil,
		"pod_gpu_memory_usage": {1200 << 20, 0, 600 << 20}, "pod_gpu_memory_share_utilization": {120, 0}, "pod_gpu_power": {250, 250, 250},
		"pod_gpu_utilization": {0}, "pod_gpu_temperature": nil,
	} {
		require.Equal(t, want, values(t, sample, metric, "CardId=a,CardIndex=3,CardVendor=AMD"), metric)
	}

	processes = append(processes, hal.Process{PID: 99})
	sample, err := r.advance().measure(qos.CardMetrics...)
	require.NoError(t, err)
	require.Empty(t, values(t, sample, crane.PodGPUMemoryUsage, "PodName=idle"), "the process that cannot be placed may be its own")
}
