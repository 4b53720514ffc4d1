package qos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A rig is one node of 8 cores, with the real plugin, on a machine that reads what the test sets.
type rig struct {
	*Loop
	t        *testing.T
	client   *memapi.Client
	policies *crane.Policies
	now      time.Time
	disk     []byte

	// nodeMilli is the node's use; below zero, its collector fails.
	nodeMilli float64
	// groups holds the pods that have one, by name.
	groups map[string]*Container
	seen   map[string]bool
	// stuck names a pod whose quota cannot be set.
	stuck string

	events, writes []string
	evictions      []*policyv1.Eviction
	refuse         map[string]error
}

// newRig's pods with the label tier: batch may be throttled by half, down to their request, and evicted.
func newRig(t *testing.T, rules ...string) *rig {
	r := &rig{t: t, client: memapi.New(), now: time.Unix(1e9, 0), groups: map[string]*Container{}, refuse: map[string]error{}}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: "theirs"}}}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	_, err := r.client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
	r.client.BeforeEvict = func(eviction *policyv1.Eviction) error {
		r.evictions = append(r.evictions, eviction)
		return r.refuse[eviction.Name]
	}
	r.setRules(rules...)
	r.restart()
	return r
}

func (r *rig) setRules(rules ...string) {
	texts := []string{
		`{kind: AvoidanceAction, metadata: {name: throttle}, spec: {coolDownSeconds: 60, throttle: {cpuThrottle: {stepCPURatio: 50}}}}`,
		`{kind: AvoidanceAction, metadata: {name: evict}, spec: {coolDownSeconds: 60, eviction: {terminationGracePeriodSeconds: 7}}}`,
		`{kind: AvoidanceAction, metadata: {name: both}, spec: {eviction: {}, throttle: {}}}`,
		`{kind: PodQOS, metadata: {name: batch}, spec: {labelSelector: {matchLabels: {tier: batch}}, allowedActions: [throttle, evict, both]}}`,
	}
	if len(rules) > 0 {
		texts = append(texts, `{kind: NodeQOS, metadata: {name: p}, spec: {nodeQualityProbe: {nodeLocalGet: {}}, rules: [`+strings.Join(rules, ",")+`]}}`)
	}
	var objects []*unstructured.Unstructured
	for _, text := range texts {
		object := &unstructured.Unstructured{}
		require.NoError(r.t, yaml.Unmarshal([]byte(text), &object.Object))
		objects = append(objects, object)
	}
	r.policies = crane.NewPolicies(objects)
}

// cpuRule has its watermark at 6 cores.
func cpuRule(action, more string) string {
	return fmt.Sprintf(`{name: %s, actionName: %[1]s, metricRule: {name: cpu_total_usage, value: 6000}, %s}`, action, more)
}

// restart leaves nothing of the loop and its plugin but what was saved.
func (r *rig) restart() {
	module, err := NewModule(r.t.Context(), wasmtest.CacheDir(r.t))
	require.NoError(r.t, err)
	r.t.Cleanup(module.Close)
	r.Loop = &Loop{Client: r.client, Events: r, Machine: r, Module: module, Excess: DefaultExcess, MaxEvictions: DefaultMaxEvictions}
	r.Save = func(state State) (err error) {
		r.disk, err = json.Marshal(state)
		return err
	}
	if r.Rest(); r.disk != nil {
		require.NoError(r.t, json.Unmarshal(r.disk, &r.State))
	}
}

func (r *rig) Eventf(_, _ runtime.Object, kind, reason, _, note string, args ...any) {
	r.events = append(r.events, kind+" "+reason+": "+fmt.Sprintf(note, args...))
}

func (r *rig) Rest() { r.seen = nil }

func (r *rig) Measure(_ context.Context, s *Sample) error {
	before := r.seen
	s.First, s.CPUMilli, s.MemoryBytes, r.seen = before == nil, 8000, 64<<30, map[string]bool{}
	s.AddMemory(60 << 30)
	for _, pod := range s.Pods {
		if group := r.groups[pod.Name]; group != nil {
			container := *group
			s.AddPod(pod, &PodUse{Rated: before[pod.Name], CPUMilli: group.CPUMilli.Value, MemoryBytes: 1 << 30, Containers: []*Container{&container}})
			r.seen[pod.Name] = true
		}
	}
	if r.nodeMilli < 0 {
		return errors.New("stat cannot be read")
	}
	if !s.First {
		s.AddCPU(r.nodeMilli)
	}
	return nil
}

func (r *rig) SetQuota(_ context.Context, container *Container, quota int64) error {
	require.Contains(r.t, string(r.disk), `"`+container.ID+`":`, "the original quota is saved first")
	name, _, _ := strings.Cut(container.ID, "#")
	if name == r.stuck {
		return errors.New("the runtime is busy")
	}
	r.groups[name].Quota, r.writes = quota, append(r.writes, fmt.Sprint(name, "=", quota))
	return nil
}

// add runs a batch pod without a limit, which stays as terminating once it is evicted.
func (r *rig) add(name string, cpuMilli float64, changes ...func(*corev1.Pod)) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tier": "batch"}},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "main"}}, TerminationGracePeriodSeconds: new(int64(30))},
	}
	for _, change := range changes {
		change(pod)
	}
	_, err := r.client.CoreV1().Pods("default").Create(r.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.groups[name] = &Container{Name: "main", ID: name + "#1", CPUMilli: hal.Known(cpuMilli), Quota: abi.NoQuota, Period: 100_000}
	if limit := pod.Spec.Containers[0].Resources.Limits.Cpu(); !limit.IsZero() {
		r.groups[name].Quota = limit.MilliValue() * 100
	}
}

func limitOf4(pod *corev1.Pod) {
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
}

func (r *rig) node() *corev1.Node {
	node, err := r.client.CoreV1().Nodes().Get(r.t.Context(), "node", metav1.GetOptions{})
	require.NoError(r.t, err)
	return node
}

func (r *rig) pods() (pods []*corev1.Pod) {
	list, err := r.client.CoreV1().Pods("").List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods
}

// try runs a cycle ten seconds after the last. The rig's logs then hold only what it did.
func (r *rig) try(nodeMilli float64) *Report {
	r.nodeMilli, r.now, r.events, r.writes, r.evictions = nodeMilli, r.now.Add(10*time.Second), nil, nil, nil
	return r.Cycle(r.t.Context(), r.now, r.node(), r.pods(), r.policies)
}

// cycles must all succeed.
func (r *rig) cycles(nodeMillis ...float64) (last *Report) {
	r.t.Helper()
	for _, milli := range nodeMillis {
		last = r.try(milli)
		require.NoError(r.t, last.Err)
	}
	return last
}

// asked returns the pods whose eviction the last cycle asked for.
func (r *rig) asked() (names []string) {
	for _, eviction := range r.evictions {
		names = append(names, eviction.Name)
	}
	return names
}

func (r *rig) tainted() bool {
	node := r.node()
	require.Equal(r.t, tainted(node), conditionTrue(node))
	require.Equal(r.t, "theirs", node.Spec.Taints[0].Key)
	require.True(r.t, slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }))
	return slices.Contains(node.Spec.Taints, corev1.Taint{Key: "interference.crane.io", Effect: corev1.TaintEffectPreferNoSchedule})
}
