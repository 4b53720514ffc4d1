package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
)

type whatIfReport struct {
	Before, After struct {
		Nodes, IdleCards, Running, Waiting int
	}
	Started, Displaced, Moved []string
}

func askWhatIf(t *testing.T, args ...string) (report whatIfReport) {
	t.Helper()
	stdout, stderr, err := inlayctl(t, append([]string{"bench", "--json"}, args...)...)
	require.NoError(t, err, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	return report
}

// versions changes if any node, pod or quota is made, removed or written to.
func (s *sim) versions() map[string]string {
	client, err := dynamic.NewForConfig(s.config)
	require.NoError(s.t, err)
	versions, core := map[string]string{}, corev1.SchemeGroupVersion
	for _, resource := range []schema.GroupVersionResource{core.WithResource("nodes"), core.WithResource("pods"), elasticquota.Resource} {
		list, err := client.Resource(resource).List(s.t.Context(), metav1.ListOptions{})
		require.NoError(s.t, err)
		for _, o := range list.Items {
			versions[path.Join(resource.Resource, o.GetNamespace(), o.GetName())] = o.GetResourceVersion()
		}
	}
	return versions
}

// recorded returns a kubeconfig that leads to the simulation through a proxy, and what tells the requests made there.
func (s *sim) recorded(t *testing.T) (kubeconfig string, requests func() []string) {
	target, err := url.Parse(s.config.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(s.config)
	require.NoError(t, err)
	var mu sync.Mutex
	var seen []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		seen = append(seen, r.Method+" "+path.Base(r.URL.Path))
		mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	kubeconfig = write(t, "kubeconfig", fmt.Sprintf(
		"{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}", server.URL))
	return kubeconfig, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen)
	}
}

func contentOf(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(content)
}

// The live cluster has half of each of its two cards taken, and so no room for a pod that wants a whole one.
func TestTheLabOnALiveCluster(t *testing.T) {
	s := startSim(t, "--no-scheduler", "--profile", write(t, "p.yaml", "quotas: {name: team, max: {inlay.dev/gpu-milli: 2000}}"))
	ctx, create := t.Context(), metav1.CreateOptions{}
	_, err := s.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ml"}}, create)
	require.NoError(t, err)
	_, err = s.SchedulingV1().PriorityClasses().Create(ctx, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 100}, create)
	require.NoError(t, err)
	submit := func(pod *corev1.Pod) {
		pod.Namespace, pod.Spec.Containers[0].Env = "ml", []corev1.EnvVar{{Name: "TOKEN", Value: "hunter2"}}
		pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args = []string{"hunter2"}, []string{"hunter2"}
		pod.Annotations[corev1.LastAppliedConfigAnnotation] = `{"token":"hunter2"}`
		s.eventually("a pod is admitted", func() bool {
			_, err := s.CoreV1().Pods(pod.Namespace).Create(ctx, pod, create)
			return err == nil
		})
	}
	for name, celsius := range map[string]string{"x": "50", "y": "20"} {
		node := Registered(name, "NVIDIA", name+"0,10,16000,100,T4,0,true:")
		node.Labels["example.com/inlet-celsius"], node.Labels["inlay.dev/bench"] = celsius, "another-run"
		_, err := s.CoreV1().Nodes().Create(ctx, node, create)
		require.NoError(t, err)
		pod := PodOfQuota("team", "on-"+name, GPU(1, 8000, 50))
		pod.Spec.NodeName, pod.Spec.PriorityClassName, pod.Annotations[allocatedKey] = name, "high", name+"0,NVIDIA,8000,50:;"
		pod.Spec.SchedulerName = "another"
		submit(pod)
	}
	whole := PodOfQuota("team", "whole", GPU(1, 0, -1).With("nvidia.com/gpumem-percentage", "90"))
	// No taint keeps it from a benchmark's nodes.
	whole.Spec.SchedulerName, whole.Spec.Tolerations = corev1.DefaultSchedulerName, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	submit(whole)
	s.eventually("two pods run", func() bool { return len(s.pods("ml", "", running)) == 2 })
	untouched := s.versions()

	file := filepath.Join(t.TempDir(), "snapshot.json")
	t.Run("a snapshot only lists, and holds no secret", func(t *testing.T) {
		kubeconfig, requests := s.recorded(t)
		stdout, stderr, err := inlayctl(t, "snapshot", "--kubeconfig", kubeconfig, "-o", file)
		require.NoError(t, err, stderr)
		require.Contains(t, stdout, "2 nodes with 2 cards, 2 running and 1 waiting pods, 1 quotas")
		require.NotContains(t, contentOf(t, file), "hunter2")
		require.Equal(t, []string{"GET nodes", "GET pods", "GET elasticquotas", "GET deviceclasses", "GET resourceslices", "GET resourceclaims", "GET poddisruptionbudgets", "GET resourcequotas", "GET priorityclasses", "GET namespaces"}, requests())
		_, stderr, err = inlayctl(t, "snapshot", "--kubeconfig", s.kubeconfig, "-o", s.kubeconfig)
		require.Error(t, err)
		require.Contains(t, stderr, "exists and is not a snapshot")
	})

	const oneMore = "nodes: {name: new, card: T4, cards: 1}\n"
	t.Run("another node lets the waiting pod in", func(t *testing.T) {
		t.Parallel()
		page := filepath.Join(t.TempDir(), "page.html")
		r := askWhatIf(t, "--snapshot", file, "--profile", write(t, "p.yaml", oneMore), "--report", page)
		require.Contains(t, contentOf(t, page), "after</th><td>3</td><td>3</td><td>0</td><td>3</td><td>0</td>")
		require.Equal(t, [4]int{2, 1, 3, 0}, [4]int{r.Before.Nodes, r.Before.Waiting, r.After.Nodes, r.After.Waiting})
		require.Equal(t, []string{"ml/whole"}, r.Started)
		require.Empty(t, r.Moved)
	})
	t.Run("unless its quota is lowered", func(t *testing.T) {
		t.Parallel()
		r := askWhatIf(t, "--snapshot", file, "--engine", "memory", "--profile", write(t, "p.yaml", oneMore+"quotas: {name: team, max: {inlay.dev/gpu-milli: 500}}"))
		require.Equal(t, [2]int{2, 1}, [2]int{r.After.Running, r.After.Waiting})
	})
	t.Run("packing again under a plugin empties the hot node", func(t *testing.T) {
		t.Parallel()
		r := askWhatIf(t, "--snapshot", file, "--engine", "memory", "--place-again", "--plugin", wasmtest.Build(t, "examples/coolest"))
		require.Equal(t, []string{"ml/on-x"}, r.Moved)
		require.Equal(t, [3]int{0, 1, 1}, [3]int{r.Before.IdleCards, r.After.IdleCards, r.After.Waiting})
	})
	t.Run("sim starts from it", func(t *testing.T) {
		t.Parallel()
		copied := startSim(t, "--snapshot", file, "--no-manager", "--profile", write(t, "p.yaml", oneMore))
		copied.eventually("all three run", func() bool { return len(copied.pods("ml", "", running)) == 3 })
		for _, pod := range copied.pods("ml", "", running) {
			require.Equal(t, map[string]string{"on-x": "x", "on-y": "y", "whole": "new-0"}[pod.Name], pod.Spec.NodeName)
		}
	})

	t.Run("bench refuses real nodes", func(t *testing.T) {
		node := Node("metal", "A100", 8)
		delete(node.Annotations, hami.KWOKKey)
		_, err := s.CoreV1().Nodes().Create(ctx, node, create)
		require.NoError(t, err)
		untouched["nodes/metal"] = s.versions()["nodes/metal"]
		kubeconfig, requests := s.recorded(t)
		_, stderr, err := inlayctl(t, "bench", "--kubeconfig", kubeconfig)
		require.Equal(t, []string{"GET nodes"}, requests())
		require.Error(t, err)
		require.Contains(t, stderr, "real nodes (1, such as metal)")
	})
	t.Run("bench keeps to what it makes", func(t *testing.T) {
		page := filepath.Join(t.TempDir(), "page.html")
		runs := bench(t, "--kubeconfig", s.kubeconfig, "--allow-real-nodes", "--report", page, "--against", "kube-scheduler,bind-only", "--rounds", "1", "--profile", write(t, "p.yaml", `
handOver: hami
nodes: {name: nodes-with-a-name-that-no-label-holds-once-longer, count: 3, card: A100}
quotas:
  name: department-with-a-name-that-is-nearly-as-long
  max: &max {inlay.dev/gpu-milli: 64000}
  children: {name: team, max: *max, children: {name: sub, count: 2, max: *max}}
pods: {count: 20, vendor: nvidia, quota: sub, runFor: 500ms}`))
		require.Len(t, runs, 3)
		require.Contains(t, contentOf(t, page), "bind-only</th><td>20</td>")
		for _, r := range runs {
			require.Equal(t, run{Scheduler: r.Scheduler, Nodes: 3, Pods: 20, Bound: 20, Finished: 20}, r)
		}
		require.Equal(t, untouched, s.versions())
	})
	t.Run("bench cleans up after Ctrl-C", func(t *testing.T) {
		c := command(t, t.TempDir(), "inlayctl", "bench", "--kubeconfig", s.kubeconfig, "--allow-real-nodes", "--profile", write(t, "p.yaml", "nodes: {count: 5}\npods: {count: 100000}"))
		var log strings.Builder
		c.Stderr = &log
		require.NoError(t, c.Start())
		s.eventually("it is making pods", func() bool { return len(s.versions()) > len(untouched)+10 })
		require.NoError(t, c.Process.Signal(os.Interrupt))
		require.Error(t, c.Wait())
		require.Contains(t, log.String(), "inlayctl: interrupted")
		require.Equal(t, untouched, s.versions())

		namespaces, err := s.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: "inlay.dev/bench"})
		require.NoError(t, err)
		for _, namespace := range namespaces.Items {
			require.NotNil(t, namespace.DeletionTimestamp, namespace.Name)
		}
	})
}

func TestTheLabRefusesBadInputBeforeAnyWork(t *testing.T) {
	const saved = "../bench/internal/snapshot/testdata/version1.json"
	newer, nowhere := write(t, "s.json", `{"kind":"InlaySnapshot","version":4}`), filepath.Join(t.TempDir(), "kubeconfig")
	nodes, pods := write(t, "nodes.csv", nodesCSV), write(t, "pods.csv", podsCSV)
	for want, args := range map[string][]string{
		"chaos, which needs a cluster of its own; leave out --kubeconfig":     {"bench", "--kubeconfig", nowhere, "--profile", "chaos"},
		"a backlog, which needs a cluster of its own; leave out --kubeconfig": {"bench", "--kubeconfig", nowhere, "--profile", "backlog"},
		"chaos, which needs a cluster of its own; leave out --snapshot":       {"bench", "--snapshot", saved, "--profile", "chaos"},
		"a backlog, which needs a cluster of its own; leave out --snapshot":   {"sim", "--snapshot", saved, "--profile", "backlog"},

		"has QoS rules, which would act on the whole cluster":    {"bench", "--kubeconfig", nowhere, "--profile", "qos-1k"},
		"give either --kubeconfig or --engine memory":            {"bench", "--kubeconfig", nowhere, "--engine", "memory"},
		"--snapshot is one run of Inlay":                         {"bench", "--snapshot", saved, "--against", "bind-only"},
		"leave out --duration":                                   {"bench", "--snapshot", saved, "--duration", "1s"},
		"--place-again needs --snapshot":                         {"sim", "--place-again"},
		"has version 4, but this inlayctl reads up to version 3": {"sim", "--snapshot", newer},
		"the file of --snapshot":                                 {"bench", "--snapshot", newer, "--report", newer},
		"the header has no column creation_time":                 {"replay", "--nodes", nodes, "--pods", pods},
		"a replay takes those from the trace":                    {"replay", "--nodes", nodes, "--pods", pods, "--profile", "demo"},
	} {
		requireRefusal(t, want, args...)
	}
}
