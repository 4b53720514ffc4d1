//go:build linux

package node

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// loadDir is mounted in pods at the same path. It holds the program of testdata/load, and the file that makes hogs spin.
const loadDir, loadProgram, spinFile = scratch + "/load", loadDir + "/load", loadDir + "/spin"

func (n *rig) custom(t testing.TB) dynamic.Interface {
	config, err := clientcmd.BuildConfigFromFlags("", n.Kubeconfig)
	require.NoError(t, err)
	return dynamic.NewForConfigOrDie(config)
}

// loaded makes each of a pod's containers run the program.
func loaded(t testing.TB, pod *corev1.Pod, args ...string) *corev1.Pod {
	if _, err := os.Stat(loadProgram); err != nil {
		output, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", loadProgram, "./testdata/load").CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	pod.Spec.Volumes = []corev1.Volume{{Name: "load", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: loadDir}}}}
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].Command = append([]string{loadProgram}, args...)
		pod.Spec.Containers[i].VolumeMounts = []corev1.VolumeMount{{Name: "load", MountPath: loadDir}}
	}
	return pod
}

func spin(t testing.TB, on bool) {
	if t.Cleanup(func() { _ = os.Remove(spinFile) }); on {
		require.NoError(t, os.WriteFile(spinFile, nil, 0o600))
	} else {
		require.NoError(t, os.Remove(spinFile))
	}
}

func (n *rig) pid(t testing.TB, pod *corev1.Pod, container string) int {
	status, err := n.CRI.ContainerStatus(t.Context(), &cri.ContainerStatusRequest{ContainerId: containerID(pod, container), Verbose: true})
	require.NoError(t, err)
	var info struct{ PID int }
	require.NoError(t, json.Unmarshal([]byte(status.Info["info"]), &info))
	return info.PID
}

// cpuFile returns a file of a container's CPU group, by its names under version 1 and 2.
func (n *rig) cpuFile(t testing.TB, pod *corev1.Pod, container, v1, v2 string) string {
	group := filepath.Join(n.CgroupRoot, "kubepods", strings.ToLower(string(pod.Status.QOSClass)), "pod"+string(pod.UID), containerID(pod, container))
	text, err := os.ReadFile(filepath.Join("/sys/fs/cgroup/cpu", group, v1))
	if err != nil {
		text, err = os.ReadFile(filepath.Join("/sys/fs/cgroup", group, v2))
	}
	require.NoError(t, err)
	return string(text)
}

func (n *rig) quota(t testing.TB, pod *corev1.Pod, container string) (quota int) {
	_, err := fmt.Sscan(strings.Replace(n.cpuFile(t, pod, container, "cpu.cfs_quota_us", "cpu.max"), "max", "-1", 1), &quota)
	require.NoError(t, err)
	return quota
}

// waited returns the seconds for which the kernel's statistics say that a process's threads have waited for a CPU.
func waited(t testing.TB, pid int) (seconds float64) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range paths {
		var ran, wait float64
		text, _ := os.ReadFile(path)
		_, err := fmt.Sscan(string(text), &ran, &wait)
		require.NoError(t, err)
		seconds += wait / 1e9
	}
	return seconds
}

func (n *rig) underPressure(t testing.TB) (tainted, condition bool) {
	node := n.node(t)
	return slices.Contains(node.Spec.Taints, corev1.Taint{Key: "interference.crane.io", Effect: corev1.TaintEffectPreferNoSchedule}),
		slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == "interference-identified" && c.Status == corev1.ConditionTrue
		})
}

// startQoS returns an agent once it serves metrics.
func (n *rig) startQoS(t testing.TB, flags ...string) *daemon {
	agent := n.startAgent(t, append([]string{"--collect-interval", "200ms", "--runtime-endpoint", "unix://" + criSocket}, flags...)...)
	agent.await(t, "the agent offers its cards", func() bool { return families[1].names().Allocatable(n.node(t)) > 0 })
	return agent
}

// awaitCycles returns the metrics after so many more whole cycles.
func awaitCycles(t testing.TB, agent *daemon, cycles float64) (metrics []byte) {
	until := value(scrape(t), "inlay_qos_cycle_seconds_count") + cycles + 1
	agent.await(t, "the agent cycles", func() bool {
		metrics = scrape(t)
		return value(metrics, "inlay_qos_cycle_seconds_count") >= until
	})
	return metrics
}

func latencyRule(microseconds int) string {
	return fmt.Sprintf("metricRule: {name: pod_run_queue_latency_p99, value: %d, selector: {matchLabels: {PodName: service}}}", microseconds)
}

func TestAHogIsThrottledAndRestored(t *testing.T) {
	n := theNode(t)
	agent := n.startQoS(t)
	// The watermark is one that any machine passes, so that nothing here depends on its speed.
	Protect(t, n.custom(t), "latency", "coolDownSeconds: 1, throttle: {cpuThrottle: {stepCPURatio: 90, minCPURatio: 1}}", latencyRule(1))
	hog := Pod("hog", Want{}.CPU(64_000), Want{})
	hog.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("100m")
	n.create(t, loaded(t, hog, "spin", spinFile), loaded(t, Pod("service", Want{}), "wake", "1h"))
	pods := n.awaitRunning(t)
	hog, service := &pods[0], &pods[1]
	quotas := func() []int { return []int{n.quota(t, hog, "a"), n.quota(t, hog, "b"), n.quota(t, service, "a")} }
	weight := n.cpuFile(t, hog, "a", "cpu.shares", "cpu.weight")

	// The hog is no candidate yet. What eBPF sees of its waits must agree with the kernel's own count.
	waits := func() (traced, counted float64) {
		traced = value(awaitCycles(t, agent, 2), `inlay_pod_run_queue_latency_seconds_sum\{.*pod="hog",source="ebpf"`)
		require.GreaterOrEqual(t, traced, 0.0, "the eBPF program is loaded")
		return traced, waited(t, n.pid(t, hog, "a")) + waited(t, n.pid(t, hog, "b"))
	}
	awaitCycles(t, agent, 2)
	tracedBefore, countedBefore := waits()
	spin(t, true)
	time.Sleep(time.Second)
	spin(t, false)
	traced, counted := waits()
	t.Logf("the hog waited %.3f s by eBPF, and %.3f s by the scheduler's statistics", traced-tracedBefore, counted-countedBefore)
	require.InEpsilon(t, counted-countedBefore, traced-tracedBefore, 0.2)
	require.Equal(t, []int{6_400_000, -1, -1}, quotas())

	spin(t, true)
	_, err := n.Client.CoreV1().Pods(hog.Namespace).Patch(t.Context(), hog.Name, "application/merge-patch+json", []byte(`{"metadata":{"labels":{"tier":"batch"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	agent.await(t, "the hog is at its floors", func() bool { return slices.Equal(quotas(), []int{64_000, 1000, -1}) })
	agent.await(t, "the kernel holds it back", func() bool {
		return !strings.Contains(n.cpuFile(t, hog, "b", "cpu.stat", "cpu.stat"), "nr_throttled 0\n")
	})
	require.Equal(t, weight, n.cpuFile(t, hog, "a", "cpu.shares", "cpu.weight"))
	tainted, condition := n.underPressure(t)
	require.True(t, tainted && condition)
	metrics := scrape(t)
	require.EqualValues(t, 1, value(metrics, `crane_craneAgent_analyzer_status\{key="latency.rule",type="avoidance"`))
	require.Positive(t, value(metrics, `crane_craneAgent_executor_status_total\{step="avoid",subcomponent="throttle"`))
	spin(t, false)

	// The next agent may load no eBPF. It knows the original quotas all the same.
	agent.kill()
	agent = start(t, "setpriv", append([]string{"--bounding-set=-bpf,-perfmon,-sys_admin", "--inh-caps=-all"}, agent.Args...)...)
	t.Cleanup(agent.kill)
	said := func() int {
		log, _ := os.ReadFile("/var/log/setpriv.log")
		return strings.Count(string(log), "Run-queue latency comes from the scheduler's statistics")
	}
	agent.await(t, "the agent does without eBPF", func() bool { return said() > 0 })
	require.Positive(t, value(awaitCycles(t, agent, 2), `inlay_pod_run_queue_latency_seconds_count\{.*pod="service",source="schedstat"`))

	require.NoError(t, n.Client.CoreV1().Pods(service.Namespace).Delete(t.Context(), service.Name, metav1.DeleteOptions{}))
	agent.await(t, "all is undone", func() bool {
		tainted, condition := n.underPressure(t)
		return !tainted && !condition && n.quota(t, hog, "a") == 6_400_000 && n.quota(t, hog, "b") == -1
	})
	require.Equal(t, 1, said())
}

func TestAPodAboveItsShareOfACardIsEvicted(t *testing.T) {
	n := theNode(t)
	agent := n.startQoS(t, "--fake-count", "1", "--fake-script", write(t, "script.yaml", []byte("steps: []")))
	greedy, modest := Pod("greedy", AMD(1, 1000, 10)), Pod("modest", AMD(1, 3000, 10))
	greedy.Labels["tier"], modest.Labels["tier"] = "batch", "batch"
	n.create(t, greedy, modest)
	pods := n.awaitRunning(t)
	write(t, "script.yaml", fmt.Appendf(nil, "steps: {processes: [{pid: %d, memoryMiB: 1001}, {pid: %d, memoryMiB: 3000}]}", n.pid(t, &pods[0], "a"), n.pid(t, &pods[1], "a")))
	custom := n.custom(t)
	Protect(t, custom, "share", "eviction: {}", "avoidanceThreshold: 2, metricRule: {name: pod_gpu_memory_share_utilization, value: 100}")
	agent.await(t, "a pod is evicted", func() bool { return len(n.pods(t)) < 2 })
	require.EqualValues(t, 1, value(awaitCycles(t, agent, 3), "crane_craneAgent_executor_evict_total"))
	require.Equal(t, "modest", n.pods(t)[0].Name)

	require.NoError(t, custom.Resource(crane.Resources[crane.NodeKind]).Delete(t.Context(), "share", metav1.DeleteOptions{}))
	agent.await(t, "the taint goes with the rule", func() bool {
		tainted, _ := n.underPressure(t)
		return !tainted
	})
}
