//go:build linux

package node

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// numbers runs the load program in a pod, and returns what it prints.
func (n *rig) numbers(t testing.TB, pod *corev1.Pod, args string) (first, second float64) {
	_, _ = fmt.Sscan(n.exec(t, pod, "a", loadProgram+" "+args), &first, &second) // There may be only one.
	require.Positive(t, first)
	return first, second
}

func requesting(cpu string, pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse(cpu)
	return pod
}

// BenchmarkWakeUpLatency has a service measure how late it wakes: alone, beside a hog, and beside the hog with a rule
// on its run-queue latency.
func BenchmarkWakeUpLatency(b *testing.B) {
	n := theNode(b)
	agent := n.startQoS(b, "--collect-interval", "1s")
	hog := loaded(b, requesting("10m", Pod("hog", Want{})), "spin", spinFile)
	hog.Labels["tier"] = "batch"
	n.create(b, hog, loaded(b, requesting("500m", Pod("service", Want{})), "wake", "1h"))
	pods := n.awaitRunning(b)
	measure := func(name string) float64 {
		median, p99 := n.numbers(b, &pods[1], "wake 8s")
		b.ReportMetric(median, "µs-p50-"+name)
		b.ReportMetric(p99, "µs-p99-"+name)
		return p99
	}
	measure("alone")
	spin(b, true)
	without := measure("without")
	Protect(b, n.custom(b), "latency", "throttle: {cpuThrottle: {stepCPURatio: 50}}", latencyRule(200))
	awaitCycles(b, agent, 12)
	b.ReportMetric(without/measure("with"), "times-lower")
	b.ReportMetric(float64(n.quota(b, &pods[0], "a")), "µs-quota")
	spin(b, false)
}

// BenchmarkContextSwitch times switches between two threads of a pod, with the eBPF program attached and without.
// Each comes with a wake-up, so it pays for the whole program.
func BenchmarkContextSwitch(b *testing.B) {
	const rounds = 3
	n := theNode(b)
	Protect(b, n.custom(b), "latency", "", "strategy: Preview, "+latencyRule(1000))
	n.create(b, loaded(b, Pod("service", Want{}), "spin", spinFile))
	pod := &n.awaitRunning(b)[0]
	var with, without []float64
	for range rounds {
		plain, _ := n.numbers(b, pod, "switch 2s")
		agent := n.startQoS(b, "--collect-interval", "1s")
		require.GreaterOrEqual(b, value(awaitCycles(b, agent, 1), `inlay_pod_run_queue_latency_seconds_count\{.*source="ebpf"`), 0.0)
		traced, _ := n.numbers(b, pod, "switch 2s")
		with, without = append(with, traced), append(without, plain)
		agent.kill()
		n.awaitNoCards(b)
	}
	b.ReportMetric(slices.Min(without), "ns-without")
	b.ReportMetric(slices.Min(with), "ns-with")
	b.ReportMetric(slices.Min(with)-slices.Min(without), "ns-added")
}

// BenchmarkCycleOf250Pods runs an agent for a node without a kubelet, whose pods have real control groups with no
// process in them. Rules on the CPU, the memory and every pod's latency are read, and one is always triggered.
func BenchmarkCycleOf250Pods(b *testing.B) {
	const name, pods, cycles = "crowded", 250, 40
	n, ctx := theNode(b), b.Context()
	_, err := n.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Unschedulable: true}}, metav1.CreateOptions{})
	require.NoError(b, err)
	b.Cleanup(func() { n.deleteAll(b) })
	for i := range pods {
		pod, id := Pod(fmt.Sprint("pod-", i), Want{}), fmt.Sprintf("%064x", i)
		pod.Labels["tier"], pod.Spec.NodeName, pod.Spec.TerminationGracePeriodSeconds = "batch", name, new(int64(0))
		pod, err = n.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		require.NoError(b, err)
		for _, hierarchy := range hierarchies() {
			group := filepath.Join(hierarchy, n.CgroupRoot, name, "pod"+string(pod.UID))
			require.NoError(b, os.MkdirAll(filepath.Join(group, id), 0o755))
			for _, dir := range []string{filepath.Join(hierarchy, n.CgroupRoot), filepath.Dir(group), group} {
				_ = os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+cpu +memory"), 0) // Only version 2 has it.
			}
		}
		pod.Status.Phase = corev1.PodRunning
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a", ContainerID: "containerd://" + id, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		_, err = n.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		require.NoError(b, err)
	}
	custom, throttle := n.custom(b), "throttle: {cpuThrottle: {stepCPURatio: 10}}"
	Protect(b, custom, "cpu", throttle, "metricRule: {name: cpu_total_utilization, value: 80}")
	Protect(b, custom, "memory", "", "metricRule: {name: memory_total_usage, value: 1}")
	Protect(b, custom, "latency", throttle, "metricRule: {name: pod_run_queue_latency_p99, value: 1000}")
	agent := n.startAgent(b, "--node-name", name, "--collect-interval", "200ms", "--kubelet-dir", b.TempDir(), "--state-dir", b.TempDir())
	agent.await(b, "the node is tainted", func() bool {
		node, err := n.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		return err == nil && slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "interference.crane.io" })
	})
	before := awaitCycles(b, agent, 2)
	require.GreaterOrEqual(b, value(before, fmt.Sprintf(`inlay_pod_run_queue_latency_seconds_count\{.*pod="pod-%d",source="ebpf"`, pods-1)), 0.0)
	time.Sleep(cycles * 200 * time.Millisecond)
	after := scrape(b)
	growth := func(series string) float64 { return value(after, series) - value(before, series) }
	for unit, series := range map[string]string{
		"ms/cycle":     "inlay_qos_cycle_seconds_sum",
		"ms-measuring": `crane_craneAgent_step_duration_seconds_sum\{module="StateCollector"`,
		"ms-deciding":  `crane_craneAgent_step_duration_seconds_sum\{module="AnomalyAnalyzer"`,
	} {
		b.ReportMetric(1000*growth(series)/growth("inlay_qos_cycle_seconds_count"), unit)
	}
	b.ReportMetric(value(after, "process_resident_memory_bytes")/(1<<20), "MiB-resident")
}
