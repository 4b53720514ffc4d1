package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	volcanoGroup = "apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup"
	batchJob     = "apiVersion: batch/v1, kind: Job"
	ofInlay      = "template: {spec: {schedulerName: inlay}}"
	kueueQueue   = "kueue.x-k8s.io/queue-name"
)

var jobs = schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"}

func (r *rig) withEvents() *rig {
	r.options.NoEvents = false
	return r
}

// apply creates an object in the default namespace from the inside of a YAML map.
func (r *rig) apply(fields string) *unstructured.Unstructured {
	r.t.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(r.t, yaml.Unmarshal([]byte("{"+fields+"}"), object))
	resource := object.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(object.GetKind()) + "s")
	object, err := r.client.Dynamic().Resource(resource).Namespace("default").Create(r.t.Context(), object, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return object
}

// podsOf returns pods that want a card each, with the metadata in a YAML map. owner may be nil.
func podsOf(t *testing.T, owner *unstructured.Unstructured, name string, count int, metadata string) (pods []*corev1.Pod) {
	t.Helper()
	for i := range count {
		pod := Pod(fmt.Sprint(name, "-", i), wholeCard)
		pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
		require.NoError(t, yaml.UnmarshalStrict([]byte("{"+metadata+"}"), &pod.ObjectMeta))
		if owner != nil {
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}
		}
		pods = append(pods, pod)
	}
	return pods
}

func jobSetPods(t *testing.T, part string, count int) []*corev1.Pod {
	t.Helper()
	job := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "batch/v1", "kind": "Job", "metadata": map[string]any{"name": part, "uid": part}}}
	return podsOf(t, job, "g-"+part, count, "labels: {jobset.sigs.k8s.io/jobset-name: g, jobset.sigs.k8s.io/replicatedjob-name: "+part+"}")
}

const jobSetOfTwo = "apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: g}, spec: {replicatedJobs: [" +
	"{name: a, template: {spec: {parallelism: 2, " + ofInlay + "}}}, {name: b, replicas: 2, template: {spec: {parallelism: 3, " + ofInlay + "}}}]}"

func TestEveryKindOfGangHoldsNothingUntilItStartsWhole(t *testing.T) {
	r := eightCards(t).start()
	for _, test := range []struct {
		name, title string
		pods        func() []*corev1.Pod
	}{
		{"Volcano", "g", func() []*corev1.Pod {
			r.apply(volcanoGroup + ", metadata: {name: g}, spec: {minMember: 8}")
			return podsOf(t, nil, "g", 8, "annotations: {scheduling.k8s.io/group-name: g}")
		}},
		{"KAI", "train", func() []*corev1.Pod {
			const name = "pg-train-0f8fad5b-d9cb-469f-a165-70867728950e"
			r.apply("apiVersion: scheduling.run.ai/v2alpha2, kind: PodGroup, metadata: {name: " + name + "}, spec: {minMember: 8}")
			return podsOf(t, r.apply(batchJob+", metadata: {name: train}"), "g", 8, "annotations: {pod-group-name: "+name+"}")
		}},
		{"Kueue's pods", "g", func() []*corev1.Pod {
			return podsOf(t, nil, "g", 8, `labels: {kueue.x-k8s.io/pod-group-name: g}, annotations: {kueue.x-k8s.io/pod-group-total-count: "8"}`)
		}},
		{"Kueue's Job", "queued", func() []*corev1.Pod {
			return podsOf(t, r.apply(batchJob+", metadata: {name: queued, labels: {"+kueueQueue+": default}}, spec: {parallelism: 8}"), "g", 8, "")
		}},
		{"JobSet", "g", func() []*corev1.Pod {
			r.apply(jobSetOfTwo)
			return slices.Concat(jobSetPods(t, "a", 2), jobSetPods(t, "b", 6))
		}},
	} {
		r.placed(Pod("other", GPU(3, 0, -1)))
		r.create(test.pods()...)
		r.awaitReason("g", "group default/"+test.title+" needs 8 pods at once, and there is room for 5")
		require.Zero(t, r.boundOf("g"), test.name)
		line, err := r.line(t.Context())
		require.NoError(t, err)
		require.Len(t, line, 1)
		require.Equal(t, test.title, line[0].Name)
		r.remove("other")
		r.awaitBound("g", 8)
		r.removeAll("g")
	}
	r.pass(time.Minute)
	require.Zero(t, r.held())
}

func TestAJobSetGoesOnWhenOneOfItsJobsHasSucceeded(t *testing.T) {
	r := eightCards(t).start()
	r.apply(jobSetOfTwo)
	r.run(slices.Concat(jobSetPods(t, "a", 2), jobSetPods(t, "b", 6)))
	for _, pod := range r.those("g-a") {
		pod.Status.Phase = corev1.PodSucceeded
		_, err := r.pods.UpdateStatus(t.Context(), &pod, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	r.pass(time.Minute)
	r.removeAll("g-b")
	r.pass(time.Minute)
	r.run(jobSetPods(t, "b", 6))
	r.pass(10 * time.Minute)
	require.Empty(t, r.terminating())
}

func TestScalingAJobRestartsNothing(t *testing.T) {
	r := eightCards(t).start()
	pods := podsOf(t, r.apply(batchJob+`, metadata: {name: g, annotations: {inlay.dev/group: "true"}}, spec: {parallelism: 6}`), "g", 10, "")
	r.run(pods[:6])
	r.pass(time.Minute)
	r.patchCustom(jobs, "default", "g", `{"spec":{"parallelism":10}}`)
	r.create(pods[6:]...)
	r.awaitBound("g", 8)
	r.stop()
	r.start().pass(10 * time.Minute)
	require.Empty(t, r.terminating(), "two of the new pods do not fit")

	r.patchCustom(jobs, "default", "g", `{"spec":{"parallelism":3}}`)
	for _, pod := range pods[3:] {
		require.NoError(t, r.pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	}
	r.pass(0)
	r.removeTerminating()
	r.pass(10 * time.Minute)
	require.Empty(t, r.terminating())

	r.create(important(9, Pod("urgent", GPU(4, 0, -1))), important(9, Pod("urgent-too", GPU(4, 0, -1))))
	r.awaitVictims("g-0", "g-1", "g-2")
}

func TestEachTaskHasItsMinimum(t *testing.T) {
	r := newRig(t, Node("n", "T4", 4)).virtual().withQuotas().start()
	r.apply(volcanoGroup + ", metadata: {name: g}, spec: {minMember: 3, minTaskMember: {ps: 1, worker: 2}}")
	task := func(name string, count int) []*corev1.Pod {
		return podsOf(t, nil, "g-"+name, count, "annotations: {scheduling.k8s.io/group-name: g, volcano.sh/task-spec: "+name+"}")
	}
	r.create(task("worker", 5)...)
	r.awaitReason("g", `waits until it has 1 pods of "ps"`)
	r.pass(time.Minute)
	r.run(task("ps", 1))
	r.awaitBound("g-worker", 3)
	r.create(important(9, Pod("urgent", wholeCard)))
	r.eventually("one leaves", func() bool { return len(r.terminating()) == 1 })
	require.Contains(t, r.terminating()[0], "worker")
}

func TestAPreferredTopologyGivesWay(t *testing.T) {
	r := newRig(t, Node("a-unlabelled", "T4", 8)).virtual()
	for name, rack := range map[string]string{"b": "1", "c": "2", "d": "3", "e": "1", "f": "2", "g": "1"} {
		node := Node(name, "T4", 2)
		node.Labels["rack"] = rack
		r.addNode(node)
	}
	r.start()
	for size, want := range map[int][]string{3: {"2"}, 6: {"1"}, 10: {"1", "2"}, 20: {"", "1", "2", "3"}} {
		r.run(gang("g", size, func(pod *corev1.Pod) { pod.Annotations["kueue.x-k8s.io/podset-preferred-topology"] = "rack" }))
		var racks []string
		for _, pod := range r.list() {
			racks = append(racks, r.node(pod.Spec.NodeName).Labels["rack"])
		}
		require.Equal(t, want, slices.Compact(slices.Sorted(slices.Values(racks))), "%d pods", size)
		r.removeAll("")
	}
}

func TestAQueueChoosesTheQuota(t *testing.T) {
	r := eightCards(t).withEvents().withQuotas(cards("vision", 0, 2), cards("dept", 0, 8, "is-parent=true"))
	closed := elasticquota.New("theirs", "private")
	closed.Annotations[elasticquota.NamespacesKey] = "[]"
	r.createCustom(elasticquota.Resource, closed)
	r.start()
	r.apply(volcanoGroup + ", metadata: {name: one}, spec: {minMember: 1, queue: vision}")
	deployment := r.apply("apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {kai.scheduler/queue: vision}}")
	replicas := r.apply(fmt.Sprintf("apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web-1, ownerReferences: "+
		"[{apiVersion: apps/v1, kind: Deployment, name: web, uid: %s, controller: true}]}", deployment.GetUID()))
	r.run(podsOf(t, nil, "grouped", 1, "annotations: {scheduling.k8s.io/group-name: one}"))
	r.run(podsOf(t, replicas, "web", 1, ""))
	r.refused(podsOf(t, nil, "third", 1, "labels: {"+kueueQueue+": vision}")[0], "quotaName: vision")
	for _, pod := range r.list() {
		require.Equal(t, "vision", pod.Labels[elasticquota.NameLabel], pod.Name)
	}

	for queue, cause := range map[string]string{"private": "does not take pods of namespace default", "dept": "holds quotas", "typo": "no ElasticQuota of that name"} {
		pod := r.placed(podsOf(t, nil, queue, 1, "annotations: {scheduling.volcano.sh/queue-name: "+queue+"}")[0])
		require.Empty(t, pod.Labels)
		r.awaitEvent("DeclarationIgnored", cause)
	}
	r.update("typo-0", func(pod *corev1.Pod) { pod.Annotations[podgroup.QueueKey] = "vision" })
	r.pass(time.Minute)
	require.Empty(t, r.pod("typo-0").Labels, "a pod that runs stays in its quota")

	r.create(podsOf(t, nil, "early", 1, "labels: {"+kueueQueue+": new}")...)
	r.pass(100 * time.Millisecond)
	r.createCustom(elasticquota.Resource, cards("new", 0, 1))
	require.Equal(t, "new", r.bound("early-0").Labels[elasticquota.NameLabel])
}

func TestAGroupOfAnotherNamespaceIsNoneOfAPodsBusiness(t *testing.T) {
	r := eightCards(t).withEvents().start()
	r.apply(jobSetOfTwo)
	r.apply(volcanoGroup + ", metadata: {name: g}, spec: {minMember: 2}")
	stranger := func(pod *corev1.Pod) *corev1.Pod {
		pod.Namespace = "theirs"
		r.create(pod)
		r.pass(time.Minute)
		pod, err := r.client.CoreV1().Pods("theirs").Get(t.Context(), pod.Name, metav1.GetOptions{})
		require.NoError(t, err)
		return pod
	}
	pair := podsOf(t, nil, "pair", 2, "annotations: {scheduling.k8s.io/group-name: g}")
	r.refused(pair[0], "waits until it has 2 pods")
	require.Contains(t, message(stranger(pair[1])), "there is no PodGroup of that name")
	require.NotEmpty(t, stranger(jobSetPods(t, "a", 1)[0]).Spec.NodeName)
	r.awaitEvent("DeclarationIgnored", "it is not held for the other pods of JobSet g")
	require.Zero(t, r.boundOf("pair"))
}

func TestVolcanosControllersAreToldToMakeThePods(t *testing.T) {
	r := eightCards(t).start()
	phase := func(name string) string {
		return getCustom[podgroup.PodGroup](r, podgroup.Volcano.GroupVersionResource, "default", name).Status.Phase
	}
	for _, scheduler := range []string{"inlay", "volcano"} {
		r.apply("apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: " + scheduler + "}, spec: {schedulerName: " + scheduler + ", tasks: [{}]}")
		r.apply(volcanoGroup + ", metadata: {name: " + scheduler + ", ownerReferences: [{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, controller: true, name: " +
			scheduler + "}]}, spec: {minMember: 2}, status: {phase: Pending}")
	}
	r.apply(volcanoGroup + ", metadata: {name: unanswered}")
	r.apply(volcanoGroup + ", metadata: {name: answered}, status: {phase: Pending, conditions: [{type: Unschedulable}]}")
	r.pass(0)
	require.Equal(t, "Inqueue", phase("inlay"))
	r.run(podsOf(t, nil, "g", 2, "annotations: {scheduling.k8s.io/group-name: inlay}"))
	r.pass(time.Minute)
	require.Equal(t, []string{"Running", "Pending", "Inqueue", "Pending"}, []string{phase("inlay"), phase("volcano"), phase("unanswered"), phase("answered")})
}

func TestWhatIsNotHonouredIsSaid(t *testing.T) {
	r := eightCards(t).withEvents().start()
	r.apply(volcanoGroup + ", metadata: {name: g}, spec: {minMember: 2, networkTopology: {mode: hard}}")
	r.submit(podsOf(t, nil, "g", 1, `annotations: {scheduling.k8s.io/group-name: g, gpu-fraction: "0.5"}`)[0])
	notes := strings.Join(r.ask("", explanation.Question{Pod: "g-0"}).Notes, "\n")
	for _, text := range []string{"Inlay does not read gpu-fraction", "Inlay does not read spec.networkTopology"} {
		r.awaitEvent("DeclarationIgnored", text)
		require.Contains(t, notes, text)
	}
}

// failingJobs answers every read of a Job with an error, while that is set.
type failingJobs struct {
	dynamic.Interface
	dynamic.NamespaceableResourceInterface
	err *error
}

func (f failingJobs) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	if resource == jobs && *f.err != nil {
		return f
	}
	return f.Interface.Resource(resource)
}

func (f failingJobs) Namespace(string) dynamic.ResourceInterface { return f }

func (f failingJobs) Get(context.Context, string, metav1.GetOptions, ...string) (*unstructured.Unstructured, error) {
	return nil, *f.err
}

func TestAPodWaitsForItsWorkloadUnlessThatIsForbidden(t *testing.T) {
	r, failure := eightCards(t).withEvents(), errors.New("the server is busy")
	r.options.CustomResources = failingJobs{Interface: r.client.Dynamic(), err: &failure}
	r.start().create(podsOf(t, r.apply(batchJob+`, metadata: {name: g, annotations: {inlay.dev/group: "true"}}, spec: {parallelism: 9}`), "g", 9, "")...)
	r.awaitReason("g", "cannot read Job g: the server is busy")
	failure = nil
	r.awaitReason("g", "needs 9 pods at once")
	require.Zero(t, r.boundOf("g"))

	failure = apierrors.NewForbidden(jobs.GroupResource(), "other", errors.New("no right"))
	r.run(podsOf(t, r.apply(batchJob+", metadata: {name: other}"), "other", 1, ""))
	r.awaitEvent("DeclarationIgnored", "whatever Job other declares is unknown")
}
