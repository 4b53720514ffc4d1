//go:build linux

package probe

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

func TestMain(m *testing.M) {
	cgroups.TestMode = true // It would refuse files that are not the kernel's.
	m.Run()
}

// A tree is a node as plain files, which is sampled every ten seconds. Its counters all grow at a steady rate.
type tree struct {
	*Probe
	t           *testing.T
	ctx         context.Context
	v2, systemd bool
	seconds     int
	pods        []*corev1.Pod
}

func newTree(t *testing.T, v2, systemd bool) *tree {
	r := &tree{t: t, ctx: t.Context(), v2: v2, systemd: systemd, Probe: New(Config{ProcDir: t.TempDir(), CgroupDir: t.TempDir(), KubeletDir: t.TempDir(), NoBPF: true})}
	if v2 {
		r.write(r.CgroupDir, "cgroup.controllers", "cpu memory")
	} else {
		r.write(r.CgroupDir, "cpu,cpuacct/tasks", "")
		r.write(r.CgroupDir, "memory/tasks", "")
		require.NoError(t, os.Symlink("cpu,cpuacct", filepath.Join(r.CgroupDir, "cpu")))
		require.NoError(t, os.Symlink("cpu,cpuacct", filepath.Join(r.CgroupDir, "cpuacct")))
	}
	return r
}

func (r *tree) write(dir, name, format string, args ...any) {
	path := filepath.Join(dir, name)
	require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(r.t, os.WriteFile(path, fmt.Appendf(nil, format+"\n", args...), 0o644))
}

const stalls = "some avg10=0.00 avg60=0.00 avg300=0.00 total=%d\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=%d"

// writeProc has two CPUs, idle for 20% and 60% of the time.
func (r *tree) writeProc() {
	s := r.seconds
	r.write(r.ProcDir, "stat", "cpu %d 0 %d %d %d 0 0 %d %d 0\ncpu0 %d 0 0 %d 0 0 0 0 0 0\ncpu1 %d 0 0 %d 0 0 0 0 0 0", 70*s, 20*s, 80*s, 20*s, 10*s, 50*s, 80*s, 20*s, 40*s, 60*s)
	r.write(r.ProcDir, "meminfo", "MemTotal: 4194304 kB\nMemFree: 1 kB\nMemAvailable: 1048576 kB")
	r.write(r.ProcDir, "loadavg", "1.50 2.50 3.50 1/100 5")
	for i, resource := range []string{"cpu", "memory", "io"} {
		r.write(r.ProcDir, "pressure/"+resource, stalls, (i+1)*100_000*s, (i+1)*10_000*s)
	}
	r.write(r.ProcDir, "diskstats", "254 0 vda %d 0 %d 0 %d 0 %d 0 0 %d 0", 3*s, 200*s, 4*s, 600*s, 250*s)
	r.write(r.ProcDir, "1/net/dev", "Inter-|\n face |\n lo: %d 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n eth0: %d %d 0 %d 0 0 0 0 %d %d 0 %d 0 0 0 0", s, 1000*s, 5*s, s, 2000*s, 6*s, 2*s)
	r.write(r.KubeletDir, "cpu_manager_state", `{"policyName": "static", "defaultCpuSet": "0"}`)
	// Thread 7 waits 10 µs a hundred times a second, and thread 8 waits 3 ms five times.
	r.write(r.ProcDir, "7/schedstat", "0 %d %d", 1_000_000*s, 100*s)
	r.write(r.ProcDir, "8/schedstat", "0 %d %d", 15_000_000*s, 5*s)
}

func (r *tree) addPod(name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "team", UID: types.UID(fmt.Sprintf("%08x-aaaa-bbbb-cccc-dddddddddddd", len(r.pods)))}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "main", ContainerID: fmt.Sprintf("cri-o://%064x", len(r.pods)+1), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		{Name: "waiting"},
	}
	r.pods = append(r.pods, pod)
	return pod
}

func (r *tree) paths(pod *corev1.Pod) (own, container string) {
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "cri-o://")
	if r.systemd {
		own = "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod" + strings.ReplaceAll(groupUID(pod), "-", "_") + ".slice"
		return own, own + "/crio-" + id + ".scope"
	}
	own = "kubepods/burstable/pod" + groupUID(pod)
	return own, own + "/" + id
}

// writeGroup has a working set of 3 MiB, and 1024 shares or the weight nearest to that.
func (r *tree) writeGroup(path string, milli, quota int, threads string) {
	const memory = "total_active_file 7\n%[1]sinactive_file 1048576\n%[1]sinactive_file_more 9"
	microseconds := 1000 * milli * r.seconds
	files := map[string]string{
		"cpu/%s/cpuacct.usage": fmt.Sprint(1000 * microseconds), "cpu/%s/cpu.cfs_quota_us": fmt.Sprint(quota), "cpu/%s/cpu.cfs_period_us": "50000",
		"cpu/%s/cpu.shares": "1024", "cpu/%s/tasks": threads, "unified/%s/cpu.pressure": fmt.Sprintf(stalls, 70_000*r.seconds, 0),
		"memory/%s/memory.usage_in_bytes": "4194304", "memory/%s/memory.stat": "inactive_file 5\n" + fmt.Sprintf(memory, "total_"),
	}
	if r.v2 {
		files = map[string]string{
			"%s/cpu.stat": fmt.Sprint("usage_usec ", microseconds, "\nuser_usec 1"), "%s/cpu.max": strings.Replace(fmt.Sprint(quota, " 50000"), "-1", "max", 1),
			"%s/cpu.weight": "40", "%s/cgroup.threads": threads, "%s/cpu.pressure": files["unified/%s/cpu.pressure"],
			"%s/memory.current": "4194304", "%s/memory.stat": fmt.Sprintf(memory, ""),
		}
	}
	for name, text := range files {
		r.write(r.CgroupDir, fmt.Sprintf(name, path), "%s", text)
	}
}

// advance moves the files on by ten seconds.
func (r *tree) advance() *tree {
	r.seconds += 10
	r.writeProc()
	for _, pod := range r.pods {
		own, container := r.paths(pod)
		r.writeGroup(own, 600, -1, "")
		r.writeGroup(strings.Replace(container, "crio-", "crio-conmon-", 1), 1, -1, "")
		r.writeGroup(container, 500, 25_000, "7")
		r.writeGroup(container+"/nested", 1, -1, "8\n9")
	}
	return r
}

func (r *tree) measure(metrics ...crane.Metric) (*qos.Sample, error) {
	var rules []crane.ActiveRule
	for _, metric := range metrics {
		rules = append(rules, crane.ActiveRule{Rule: crane.Rule{Metric: metric}})
	}
	sample := qos.NewSample(time.Unix(int64(r.seconds), 0), &corev1.Node{}, r.pods, rules)
	return sample, r.Measure(r.ctx, sample)
}

// second returns the second of two samples.
func (r *tree) second(metrics ...crane.Metric) *qos.Sample {
	first, err := r.advance().measure(metrics...)
	require.NoError(r.t, err)
	require.True(r.t, first.First)
	sample, err := r.advance().measure(metrics...)
	require.NoError(r.t, err)
	require.False(r.t, sample.First)
	return sample
}

func values(t *testing.T, sample *qos.Sample, metric crane.Metric, selector string) (all []float64) {
	parsed, err := labels.Parse(selector)
	require.NoError(t, err)
	for _, series := range sample.Select(metric, parsed) {
		all = append(all, series.Value)
	}
	return all
}
