package test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

const allocatedKey = "hami.io/vgpu-devices-allocated"

type sim struct {
	*exec.Cmd
	kubernetes.Interface
	t                   *testing.T
	scratch, kubeconfig string
	config              *rest.Config
}

func (s *sim) eventually(what string, condition func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		require.False(s.t, time.Now().After(deadline), "never happened: %s", what)
	}
}

func startSim(t *testing.T, args ...string) *sim {
	t.Helper()
	s := &sim{t: t, scratch: t.TempDir()}
	s.kubeconfig = filepath.Join(s.scratch, "kubeconfig")
	s.Cmd = command(t, s.scratch, "inlayctl", append([]string{"sim", "--write-kubeconfig", s.kubeconfig}, args...)...)
	s.Stderr, s.SysProcAttr = t.Output(), &syscall.SysProcAttr{Setpgid: true}
	s.Cancel = func() error { return s.Process.Signal(os.Interrupt) }
	require.NoError(t, s.Start())
	t.Cleanup(func() { _ = s.Wait() })
	s.eventually("the kubeconfig appears", func() bool {
		_, err := os.Stat(s.kubeconfig)
		return err == nil
	})
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	require.NoError(t, err)
	config.QPS, s.config = -1, config
	s.Interface, err = kubernetes.NewForConfig(config)
	require.NoError(t, err)
	return s
}

// children lists the command lines that mention the simulation's folder, which all of its processes do.
func (s *sim) children() (lines []string) {
	output, err := exec.CommandContext(s.t.Context(), "ps", "-A", "-ww", "-o", "args").Output()
	if err != nil {
		Lacks(s.t, "ps")
	}
	for line := range bytes.Lines(output) {
		if bytes.Contains(line, []byte(s.scratch)) {
			lines = append(lines, string(line))
		}
	}
	return lines
}

func (s *sim) pods(namespace, selector string, keep func(corev1.Pod) bool) (kept []corev1.Pod) {
	list, err := s.CoreV1().Pods(namespace).List(s.t.Context(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(s.t, err)
	for _, pod := range list.Items {
		if keep(pod) {
			kept = append(kept, pod)
		}
	}
	return kept
}

func running(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

func TestAUsersDayInTheSimulator(t *testing.T) {
	s := startSim(t, "--profile", "empty", "--plugin", wasmtest.Build(t, "examples/coolest"))
	ctx, create := t.Context(), metav1.CreateOptions{}
	for name, celsius := range map[string]string{"a-hot": "50", "b-cool": "20"} {
		node := Node(name, "A100", 2)
		node.Labels["example.com/inlet-celsius"], node.Status.Conditions = celsius, nil
		delete(node.Annotations, "inlay.dev/hand-over")
		_, err := s.CoreV1().Nodes().Create(ctx, node, create)
		require.NoError(t, err)
	}

	t.Run("kubectl", func(t *testing.T) {
		if _, err := exec.LookPath("kubectl"); err != nil {
			Lacks(t, "kubectl")
		}
		kubectl := func(args ...string) string {
			output, err := exec.CommandContext(ctx, "kubectl", append([]string{"--kubeconfig", s.kubeconfig, "--cache-dir", t.TempDir()}, args...)...).CombinedOutput()
			require.NoError(t, err, string(output))
			return string(output)
		}
		kubectl("apply", "-f", "../examples/deployment.yaml")
		kubectl("rollout", "status", "deployment/serve", "--timeout=2m")
		pods := kubectl("get", "pods", "-o", `custom-columns=A:.status.phase,B:.spec.nodeName,C:.metadata.annotations.hami\.io/vgpu-devices-allocated`)
		for _, want := range []string{"Running", "b-cool", ",NVIDIA,8192,25:;"} {
			require.Equal(t, 4, strings.Count(pods, want), pods)
		}
		kubectl("delete", "-f", "../examples/deployment.yaml", "--cascade=foreground", "--timeout=2m")
	})

	const team = "team"
	_, err := s.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team}}, create)
	require.NoError(t, err)
	workload := func(name string, want Want) (metav1.ObjectMeta, *metav1.LabelSelector, corev1.PodTemplateSpec) {
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}
		spec := corev1.PodSpec{Containers: []corev1.Container{want.Container("main")}} // It names no scheduler.
		return meta, &metav1.LabelSelector{MatchLabels: meta.Labels}, corev1.PodTemplateSpec{ObjectMeta: meta, Spec: spec}
	}
	meta, selector, template := workload("web", GPU(1, 1000, 10))
	_, err = s.AppsV1().Deployments(team).Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: new(int32(3)), Selector: selector, Template: template}}, create)
	require.NoError(t, err)
	_, err = s.PolicyV1().PodDisruptionBudgets(team).Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector, MinAvailable: new(intstr.FromInt32(1))},
	}, create)
	require.NoError(t, err)
	meta, selector, template = workload("daemon", Want{})
	_, err = s.AppsV1().DaemonSets(team).Create(ctx, &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}}, create)
	require.NoError(t, err)
	meta, _, template = workload("train", GPU(1, 0, -1))
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err = s.BatchV1().Jobs(team).Create(ctx, &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Template: template}}, create)
	require.NoError(t, err)

	s.eventually("the Deployment runs, within its budget", func() bool {
		budget, err := s.PolicyV1().PodDisruptionBudgets(team).Get(ctx, "web", metav1.GetOptions{})
		return err == nil && budget.Status.DisruptionsAllowed == 2
	})
	for _, pod := range s.pods(team, "app=web", running) {
		require.Contains(t, pod.Annotations[allocatedKey], ",NVIDIA,1000,10:;")
	}
	s.eventually("the DaemonSet runs where the plugin lets it", func() bool { return len(s.pods(team, "app=daemon", running)) == 1 })
	s.eventually("the Job completes", func() bool {
		job, err := s.BatchV1().Jobs(team).Get(ctx, "train", metav1.GetOptions{})
		return err == nil && job.Status.Succeeded == 1
	})
	require.NoError(t, s.CoreV1().Namespaces().Delete(ctx, team, metav1.DeleteOptions{}))
	s.eventually("the namespace is gone", func() bool {
		_, err := s.CoreV1().Namespaces().Get(ctx, team, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})

	// A terminal sends Ctrl-C to the whole group.
	require.Len(t, s.children(), 4)
	require.NoError(t, syscall.Kill(-s.Process.Pid, syscall.SIGINT))
	require.NoError(t, s.Wait())
	require.Empty(t, s.children())
	require.Empty(t, entries(t, s.scratch))
}

func TestPreemptionAndClaimsOnTheRealAPIServer(t *testing.T) {
	s := startSim(t, "--profile", write(t, "p.yaml", "events: true\nnodes: {name: gpu, card: T4, cards: 1}"))
	ctx, create := t.Context(), metav1.CreateOptions{}
	run := func(pod *corev1.Pod) {
		pod.Labels["name"] = pod.Name
		_, err := s.CoreV1().Pods(pod.Namespace).Create(ctx, pod, create)
		require.NoError(t, err)
		s.eventually(pod.Name+" runs", func() bool { return len(s.pods("", "name="+pod.Name, running)) == 1 })
	}

	_, err := s.SchedulingV1().PriorityClasses().Create(ctx, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 100}, create)
	require.NoError(t, err)
	run(Pod("small", GPU(1, 3000, 0)))
	run(Pod("large", GPU(1, 9000, 0)))
	urgent := Pod("urgent", GPU(1, 10000, 0))
	urgent.Spec.PriorityClassName = "high"
	run(urgent)
	require.Len(t, s.pods("", "name=small", running), 1)
	require.Empty(t, s.pods("", "name=large", running))

	const driver = "dra.example.com"
	meta := metav1.ObjectMeta{Name: "other"}
	_, err = s.ResourceV1().DeviceClasses().Create(ctx, &resourcev1.DeviceClass{ObjectMeta: meta}, create)
	require.NoError(t, err)
	_, err = s.ResourceV1().ResourceSlices().Create(ctx, &resourcev1.ResourceSlice{ObjectMeta: meta, Spec: resourcev1.ResourceSliceSpec{
		Driver: driver, NodeName: new("gpu-0"), Pool: resourcev1.ResourcePool{Name: "gpu-0", ResourceSliceCount: 1}, Devices: []resourcev1.Device{{Name: "npu"}},
	}}, create)
	require.NoError(t, err)
	claims := s.ResourceV1().ResourceClaims(metav1.NamespaceDefault)
	_, err = claims.Create(ctx, &resourcev1.ResourceClaim{ObjectMeta: meta, Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{
		Requests: []resourcev1.DeviceRequest{{Name: "one", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: meta.Name}}},
	}}}, create)
	require.NoError(t, err)
	claimant := Pod("claimant", Want{})
	claimant.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npu", ResourceClaimName: &meta.Name}}
	run(claimant)
	claim, err := claims.Get(ctx, meta.Name, metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, "npu", claim.Status.Allocation.Devices.Results[0].Device)
}

// The cluster has room for exactly these pods, and each needs HAMi's lock.
func TestTheDaemonSurvivesBeingKilled(t *testing.T) {
	const pods = 240
	s := startSim(t, "--no-scheduler", "--profile", write(t, "p.yaml", `
handOver: hami
nodes: {count: 12, card: T4}
pods: {count: 240, vendor: nvidia, cardMemoryMiB: 3072, cardCores: 20}`))
	config := write(t, "config.yaml", "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nleaderElection: {leaderElect: false}")
	bound := func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" }
	random, lives := rand.New(rand.NewPCG(1, 1)), 0
	for done := 0; done < pods; done, lives = len(s.pods("", "", bound)), lives+1 {
		daemon := command(t, t.TempDir(), "inlay", "scheduler", "--kubeconfig", s.kubeconfig, "--config", config,
			"--secure-port=0", "--metrics-bind-address=", "--plugin-cache-dir", wasmtest.CacheDir(t), "--max-writes=2")
		require.NoError(t, daemon.Start())
		goal := min(pods, done+1+random.IntN(50))
		s.eventually("more pods are bound", func() bool { return len(s.pods("", "", bound)) >= goal })
		require.NoError(t, daemon.Process.Kill())
		require.Error(t, daemon.Wait())
	}
	require.Greater(t, lives, 2)

	list, err := s.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	var nodes []*corev1.Node
	for i := range list.Items {
		nodes = append(nodes, &list.Items[i])
	}
	auditor := audit.New(nodes, true)
	for _, pod := range s.pods("", "", bound) {
		auditor.Observe(&pod, false)
	}
	require.Empty(t, auditor.Violations)

	// Even a simulation that is killed takes its cluster along.
	require.NoError(t, s.Process.Kill())
	s.eventually("its processes end", func() bool { return len(s.children()) == 0 })
	for _, name := range entries(t, s.scratch) {
		require.NotContains(t, name, "inlay-cluster-")
	}
}
