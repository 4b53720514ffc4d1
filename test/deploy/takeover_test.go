package deploy

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// Each team starts with 64 pods. Vision may have three more, and its new pods name Inlay, as do those of speech.
var teams = []string{"vision", "speech", "legacy"}

const oldNodes, visionMax = 12, 67

// populate makes a cluster that is four fifths full, and returns its nodes with their registrations as JSON.
func (c *cluster) populate() (nodes []*corev1.Node) {
	ctx, create := c.t.Context(), metav1.CreateOptions{}
	// An old lock, one whose pod is gone, and one that cannot be read.
	locks := map[int]string{1: time.Now().Add(-time.Hour).Format(time.RFC3339), 2: time.Now().Format(time.RFC3339) + ",default,gone", 3: "locked"}
	for i := range oldNodes {
		node := Node(fmt.Sprintf("node-%02d", i), "T4", 4)
		nodes = append(nodes, node.DeepCopy())
		cards, err := hami.DecodeCards(node.Annotations[registerKey])
		require.NoError(c.t, err)
		node.Labels["gpu"], node.Annotations = "on", map[string]string{registerKey: node.Annotations[registerKey]}
		if i%2 == 1 {
			node.Annotations[registerKey] = ""
			for _, card := range cards {
				node.Annotations[registerKey] += card.ID + ",10,15360,100,NVIDIA-Tesla T4,0,true:"
			}
		}
		if lock := locks[i]; lock != "" {
			node.Annotations[lockKey] = lock
		}
		_, err = c.CoreV1().Nodes().Create(ctx, node, create)
		require.NoError(c.t, err)
		for j := range 16 {
			pod := PodOfQuota(teams[(16*i+j)%3], fmt.Sprintf("old-%d-%d", i, j), fifth)
			pod.Spec.SchedulerName, pod.Spec.NodeName, pod.Annotations = hamiName, node.Name, hamiAnnotations(node.Name, cards[j%4].ID, "success")
			c.create(pod)
		}
	}
	quotas := []*elasticquota.ElasticQuota{ElasticQuota("org", "inlay.dev/gpu-milli=30k", "inlay.dev/gpu-milli=48k", "is-parent=true")}
	for name, most := range map[string]int{"vision": visionMax, "speech": 100, "legacy": 100} {
		quotas = append(quotas, ElasticQuota(name, "inlay.dev/gpu-milli=10k", fmt.Sprint("inlay.dev/gpu-milli=", 200*most), "parent=org"))
	}
	for _, q := range quotas {
		object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(q)
		require.NoError(c.t, err)
		_, err = c.Dynamic.Resource(elasticquota.Resource).Namespace(q.Namespace).Apply(ctx, q.Name, &unstructured.Unstructured{Object: object}, metav1.ApplyOptions{FieldManager: "koordinator"})
		require.NoError(c.t, err)
	}
	return nodes
}

func (c *cluster) create(pod *corev1.Pod) {
	_, err := c.CoreV1().Pods(pod.Namespace).Create(c.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(c.t, err)
}

func (c *cluster) finish(w *witness, node, pod int) {
	name := fmt.Sprintf("old-%d-%d", node, pod)
	w.mark(w.finished, name)
	require.NoError(c.t, c.CoreV1().Pods(metav1.NamespaceDefault).Delete(c.t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
}

func (c *cluster) quotas() (quotas []*unstructured.Unstructured) {
	list, err := c.Dynamic.Resource(elasticquota.Resource).Namespace(metav1.NamespaceDefault).List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	for _, item := range list.Items {
		quotas = append(quotas, &item)
	}
	return quotas
}

// A witness follows every version of every pod.
type witness struct {
	sync.Mutex
	*audit.Auditor
	// moved holds the nodes that are Inlay's, and finished the pods that the test has deleted.
	moved, finished map[string]bool
	// filled holds the nodes that Inlay has bound a pod to, and bound the pods that are on nodes.
	filled, bound map[string]bool
}

func (w *witness) follow(changes watch.Interface) {
	for change := range changes.ResultChan() {
		pod, isPod := change.Object.(*corev1.Pod)
		w.Lock()
		if !isPod {
			w.Violations = append(w.Violations, fmt.Sprint("the watch failed: ", change.Object))
			w.Unlock()
			return
		}
		w.Observe(pod, change.Type == watch.Deleted)
		if (change.Type == watch.Deleted || pod.DeletionTimestamp != nil) && !w.finished[pod.Name] {
			w.Violations = append(w.Violations, pod.Name+" was evicted")
		}
		if node := pod.Spec.NodeName; node != "" && pod.Spec.SchedulerName == "inlay" {
			if w.filled[node] = true; !w.moved[node] {
				w.Violations = append(w.Violations, pod.Name+" is on a node of HAMi's")
			}
		}
		w.bound[pod.Name] = pod.Spec.NodeName != ""
		w.Unlock()
	}
}

func (w *witness) mark(set map[string]bool, name string) {
	w.Lock()
	defer w.Unlock()
	set[name] = true
}

func (w *witness) has(set map[string]bool, name string) bool {
	w.Lock()
	defer w.Unlock()
	return set[name]
}

func TestAClusterIsTakenOverNodeByNodeUnderLoad(t *testing.T) {
	c := newCluster(t)
	ctx, nodes, quotas := t.Context(), c.populate(), c.quotas()
	w := &witness{Auditor: audit.New(nodes, true), moved: map[string]bool{}, finished: map[string]bool{}, filled: map[string]bool{}, bound: map[string]bool{}}
	w.AddQuotas(quotas)
	for _, pod := range c.pods() {
		w.Observe(&pod, false)
	}
	go w.follow(c.watchPods(""))
	defer func() {
		w.Lock()
		defer w.Unlock()
		assert.Empty(t, w.Violations)
		for _, pod := range c.pods() {
			if t.Failed() && pod.Spec.NodeName == "" {
				t.Log(pod.Name, "waits:", pod.Status.Conditions)
			}
		}
	}()
	c.devicePlugins()
	inlay, old := c.scheduler(), &hamiScheduler{client: c}
	hamiCtx, stopHAMi := context.WithCancel(ctx)
	defer stopHAMi()
	var running errgroup.Group
	running.Go(func() error { return old.run(hamiCtx) })

	for i, node := range nodes {
		// Pods end all over the cluster, and more arrive than vision may have.
		c.finish(w, (i+5)%oldNodes, 0)
		c.finish(w, (i+9)%oldNodes, 1)
		for j, team := range []string{"vision", "vision", "vision", "speech", "legacy", "legacy"} {
			pod := PodOfQuota(team, fmt.Sprintf("new-%d-%d", i, j), fifth)
			if team == "legacy" {
				pod.Spec.SchedulerName = hamiName
			}
			c.create(pod)
		}
		// Inlay's agent replaces the device plugin on every fourth node. The others keep HAMi's, and its lock.
		handOver := map[bool]string{true: `"agent"`, false: "null"}[i%4 == 0]
		patch := fmt.Appendf(nil, `{"metadata": {"labels": {"gpu": null, "inlay.dev/enabled": "true"}, "annotations": {%q: %s}}}`, hami.HandOverKey, handOver)
		w.mark(w.moved, node.Name)
		old.Lock()
		_, err := c.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		old.Unlock()
		require.NoError(t, err)

		// This pod can go nowhere else, and there is room for it unless Inlay has just used that.
		probe := PodOfQuota("speech", "probe-"+node.Name, fifth)
		probe.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node.Name}
		c.finish(w, i, 2)
		c.create(probe)
		inlay.Await(t, "Inlay binds a pod to "+node.Name, func() bool { return w.has(w.filled, node.Name) })
	}
	stopHAMi()
	require.NoError(t, running.Wait())
	require.Positive(t, old.placed)
	require.Equal(t, quotas, c.quotas(), "the quotas are still Koordinator's to write")
	requireNothingForbidden(t, inlay)

	t.Logf("HAMi placed %d pods meanwhile; Inlay now takes its name, and the quotas' status", old.placed)
	c.install("--set=schedulerAliases={hami-scheduler},quota.status=true")
	next := c.scheduler()
	require.NoError(t, inlay.Signal(syscall.SIGTERM))
	last := PodOfQuota("legacy", "last", fifth)
	last.Spec.SchedulerName = hamiName
	c.create(last)
	next.Await(t, "all pods that may run do, and the quotas say so", func() bool { return w.has(w.bound, last.Name) && c.settled() })
	requireNothingForbidden(t, next)
}

// settled reports whether vision is at its max, no other pod waits for any node, and each status has the right use.
func (c *cluster) settled() bool {
	bound := map[string]int64{}
	for _, pod := range c.pods() {
		if team := pod.Labels[elasticquota.NameLabel]; pod.Spec.NodeName != "" {
			bound[team]++
			bound["org"]++
		} else if team != "vision" && pod.Spec.NodeSelector == nil {
			return false
		}
	}
	return bound["vision"] == visionMax && !slices.ContainsFunc(c.quotas(), func(object *unstructured.Unstructured) bool {
		var q elasticquota.ElasticQuota
		require.NoError(c.t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &q))
		used := q.Status.Used[elasticquota.GPUMilli]
		return used.Value() != 200*bound[q.Name]
	})
}
