package podgroup

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// declare reads a pod and at most one workload, named w. It returns "TITLE SIZE", or "alone", and then all that is said.
func declare(podYAML, ownerYAML string) (string, error) {
	pod, object := &corev1.Pod{}, &unstructured.Unstructured{}
	if err := cmp.Or(yaml.Unmarshal([]byte(podYAML), pod), yaml.Unmarshal([]byte(ownerYAML), &object.Object)); err != nil {
		return "", err
	}
	var owner *Owner
	if ref := OwnerOf(pod); ref.Kind != nil {
		owner, _ = Climb(ref, func(ref Ref) (*Owner, error) {
			if object.Object == nil {
				return &Owner{Ref: ref, Missing: apierrors.NewNotFound(ref.Kind.GroupResource(), ref.Name)}, nil
			}
			object.SetName("w")
			object.SetUID(ref.UID)
			return ReadOwner(ref.Kind, object, hami.DefaultVendors()), nil
		})
	}
	d := Declare(pod, owner, func(name string) bool { return name == "inlay" })
	words := []string{"alone"}
	if d.Problem != nil {
		return d.Problem.Error(), nil
	} else if d.Name != "" {
		words = []string{d.Title(pod), fmt.Sprint(d.Size)}
	}
	if d.Topology+d.Preferred != "" {
		words = append(words, d.Topology+","+d.Preferred)
	}
	return strings.Join(append(words, d.Unread(pod, owner)...), " "), nil
}

const (
	uid     = "0f8fad5b-d9cb-469f-a165-70867728950e"
	inlay   = "template: {spec: {schedulerName: inlay}}"
	cards   = "template: {spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}}"
	noCards = "template: {spec: {containers: [{}]}}"
	queued  = "metadata: {labels: {kueue.x-k8s.io/queue-name: q}}"
)

func owned(apiVersion, kind, more string) string {
	return fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: %s, kind: %s, name: w, uid: %s, controller: true}], %s}", apiVersion, kind, uid, more)
}

func ofJob(more string) string { return owned("batch/v1", "Job", more) }

func ofJobSet(part string, index int) string {
	return fmt.Sprintf(`metadata: {labels: {%sjobset-name: w, %[1]sreplicatedjob-name: %s}, annotations: {batch.kubernetes.io/job-completion-index: "%d"}}`,
		jobSetPrefix, part, index)
}

// aJobSet has a driver, and two Jobs of three workers.
func aJobSet(meta, spec, driver, workers, dependsOn string) string {
	return fmt.Sprintf("{metadata: {%s}, spec: {replicatedJobs: [{name: driver, template: {spec: {%s}}}, "+
		"{name: workers, replicas: 2, dependsOn: [%s], template: {spec: {parallelism: 3, %s}}}], %s}}", meta, driver, dependsOn, workers, spec)
}

func ofLWS(index int, annotations string) string {
	return fmt.Sprintf(`metadata: {labels: {%sname: w, %[1]sgroup-index: "1", %[1]sworker-index: "%d"}, annotations: {%[1]ssize: "4", %[3]s}}`, lwsPrefix, index, annotations)
}

func ofMPIJob(role string) string {
	return "metadata: {labels: {training.kubeflow.org/operator-name: mpi-operator, training.kubeflow.org/job-name: w, training.kubeflow.org/job-role: " + role + "}}"
}

var (
	ofPyTorch = owned("kubeflow.org/v1", "PyTorchJob", "labels: {training.kubeflow.org/replica-type: worker}")
	pyTorch   = "pytorchReplicaSpecs: {Master: {" + inlay + "}, Worker: {replicas: 7, " + inlay + "}}"
	mpi       = "mpiReplicaSpecs: {Launcher: {" + inlay + "}, Worker: {replicas: 4, " + inlay + "}}"
	kueuePods = `labels: {kueue.x-k8s.io/pod-group-name: g}, annotations: {kueue.x-k8s.io/pod-group-total-count: "3", kueue.x-k8s.io/pod-group-fast-admission: "true"}`

	// A want that ends in "…" is a prefix.
	declarations = []struct{ name, pod, owner, want string }{
		{"a plain Job", ofJob(""), "spec: {parallelism: 4}", "alone"},
		{"a Job that asks", ofJob(""), `{metadata: {annotations: {inlay.dev/group: "true"}}, spec: {parallelism: 4, completions: 3}}`, "w 3"},
		{"a Job as the webhook leaves it", ofJob(`labels: {id: ` + uid + `}, annotations: {` + NameKey + `: "job-{label:id}", ` + MinKey + `: "2"}`), "", "w 2"},
		{"a Job in a queue of Kueue's", ofJob(""), "{" + queued + ", spec: {parallelism: 4}}", "w 4"},
		{"one that opts out", ofJob(`annotations: {inlay.dev/group: "false"}`), "{" + queued + ", spec: {parallelism: 4}}", "alone"},
		{"one of Kaiwo's", ofJob(`labels: {kaiwo.silogen.ai/managed: "true"}`), "{" + queued + ", spec: {parallelism: 4}}", "alone"},
		{"one too large", ofJob(""), "{" + queued + ", spec: {parallelism: 9000000000}}", "alone Job w has more than the 10000 pods…"},
		{"Kueue's topology", ofJob("annotations: {" + kueueRequired + ": zone, " + kueuePreferred + ": rack}"), "{" + queued + ", spec: {parallelism: 4}}", "w 4 zone,rack"},
		{"which Kueue has chosen", "{" + ofJob("labels: {"+kueuePodSet+": main}, annotations: {"+kueueRequired+": zone}") + ", spec: {nodeSelector: {zone: a}}}", "spec: {parallelism: 4}", "w 4"},
		{"a topology without a group", "metadata: {annotations: {" + kueueRequired + ": zone}}", "", "alone " + kueueRequired + " has no effect…"},
		{"Volcano's minimum before its own PodGroup", ofJob("annotations: {scheduling.k8s.io/group-name: podgroup-" + uid + "}"),
			`metadata: {annotations: {scheduling.volcano.sh/group-min-member: "5"}}`, "w 5"},
		{"KAI's minimum and topology", ofJob(""), `metadata: {annotations: {kai.scheduler/batch-min-member: "5", kai.scheduler/topology-preferred-placement: rack}}`, "w 5 ,rack"},
		{"a minimum that is no number", ofJob(""), `metadata: {annotations: {kai.scheduler/batch-min-member: all}}`, `alone annotation kai.scheduler/batch-min-member is "all"…`},
		{"Kueue's group without a count", "metadata: {labels: {" + KueueGroupKey + ": g}}", "", `group /g: annotation ` + kueueTotal + ` is ""…`},
		{"a parallel StatefulSet under Kueue", owned("apps/v1", "StatefulSet", kueuePods), "spec: {podManagementPolicy: Parallel}", "g 3"},
		{"an ordered one", owned("apps/v1", "StatefulSet", kueuePods), "spec: {}", "alone " + KueueGroupKey + " has no effect…"},

		{"a JobSet", ofJobSet("workers", 1), aJobSet("", "", inlay, inlay, ""), "w 7"},
		{"whose driver is another scheduler's", ofJobSet("workers", 1), aJobSet("", "", noCards, inlay, ""), "w 6"},
		{"whose pods with cards a webhook takes", ofJobSet("workers", 1), aJobSet("", "", noCards, cards, ""), "w 6"},
		{"and those without cards too", ofJobSet("driver", 0), aJobSet("", "", noCards, cards, ""), "w 7"},
		{"a part of one pod, for which another may wait", ofJobSet("driver", 0), aJobSet("", "", cards, noCards, ""), "w 1"},
		{"in order", ofJobSet("workers", 1), aJobSet("", "startupPolicy: {startupPolicyOrder: InOrder}", inlay, inlay, ""), "w-workers 6"},
		{"with a dependency", ofJobSet("driver", 0), aJobSet("", "", inlay, inlay, "{name: driver, status: Ready}"), "alone"},
		{"placed exclusively: the first pods", ofJobSet("workers", 0), aJobSet("annotations: {"+jobSetExclusive+": rack}", "", inlay, inlay, ""), "w 3"},
		{"and the rest", ofJobSet("workers", 2), aJobSet("annotations: {"+jobSetExclusive+": rack}", "", inlay, inlay, ""), "w 4"},
		{"that is gone", ofJobSet("workers", 1), "", "alone it is not held for the other pods of JobSet w…"},

		{"a LeaderWorkerSet", ofLWS(0, ""), "spec: {}", "w-1 4"},
		{"by its pods alone", ofLWS(2, ""), "", "w-1 4"},
		{"a leader that must be ready first", ofLWS(0, KueueGroupKey+": g"), "spec: {startupPolicy: LeaderReady}", "alone"},
		{"its workers", ofLWS(2, ""), "spec: {startupPolicy: LeaderReady}", "w-1 3"},
		{"workers that follow their leader's node", ofLWS(2, lwsPrefix+"exclusive-topology: rack"), "spec: {}", "w-1 3"},
		{"workers of another scheduler's leader", ofLWS(2, ""), "spec: {leaderWorkerTemplate: {leaderTemplate: {}, workerTemplate: {spec: {schedulerName: inlay}}}}", "w-1 3"},

		{"a PyTorchJob", ofPyTorch, "spec: {" + pyTorch + "}", "w 8"},
		{"with a minimum", ofPyTorch, "spec: {runPolicy: {schedulingPolicy: {minAvailable: 5}}, " + pyTorch + "}", "w 5"},
		{"elastic", ofPyTorch, "spec: {elasticPolicy: {minReplicas: 2}, " + pyTorch + "}", "w 3"},
		{"an MPIJob", ofMPIJob("launcher"), "spec: {" + mpi + "}", "w 5"},
		{"whose launcher comes last", ofMPIJob("worker"), "spec: {launcherCreationPolicy: WaitForWorkersReady, " + mpi + "}", "w 4"},

		{"YuniKorn's gang", "metadata: {annotations: {yunikorn.apache.org/task-group-name: a}}", "", "alone Inlay does not read yunikorn.apache.org/task-group-name…"},
	}
)

func TestDeclarations(t *testing.T) {
	for _, test := range declarations {
		got, err := declare(test.pod, test.owner)
		require.NoError(t, err, test.name)
		if prefix, cut := strings.CutSuffix(test.want, "…"); cut && strings.HasPrefix(got, prefix) {
			continue
		}
		require.Equal(t, test.want, got, test.name)
	}
}

func FuzzDeclarations(f *testing.F) {
	for _, test := range declarations {
		f.Add(test.pod, test.owner)
	}
	f.Fuzz(func(_ *testing.T, pod, owner string) { _, _ = declare(pod, owner) })
}

func TestPodGroups(t *testing.T) {
	for _, test := range []struct {
		api  *API
		spec string
		want Spec
	}{
		{Volcano, "{queue: q}", Spec{Terms: Terms{Size: 1}, Queue: "q"}},
		{Volcano, "{minMember: 2, minTaskMember: {a: 1, b: 4}}", Spec{Terms: Terms{Size: 2}}},
		{KAI, "{subGroups: [{name: all, minMember: 2}, {name: a, parent: all, minMember: 1}, {name: b, parent: all, minMember: 4}]}", Spec{Terms: Terms{Size: 5}, Roles: map[string]int{"a": 1, "b": 4}}},
		{KAI, "{minMember: 2, topologyConstraint: {requiredTopologyLevel: zone, preferredTopologyLevel: rack}}", Spec{Terms: Terms{2, "zone", "rack"}}},
		{Coscheduling, "{}", Spec{Problem: "spec.minMember is 0; write 1 to 10000"}},
	} {
		var content map[string]any
		var object PodGroup
		require.NoError(t, yaml.Unmarshal([]byte("spec: "+test.spec), &content))
		got := test.api.Read(&object, runtime.DefaultUnstructuredConverter.FromUnstructured(content, &object))
		if len(got.Roles) == 0 {
			got.Roles = nil
		}
		require.Equal(t, test.want, *got, test.spec)
	}
}

func TestTheSchedulerMayReadEveryKind(t *testing.T) {
	manifests, err := os.ReadFile("../../../deploy/inlay.yaml")
	require.NoError(t, err)
	var rules []rbacv1.PolicyRule
	for document := range strings.SplitSeq(string(manifests), "\n---\n") {
		var role rbacv1.ClusterRole
		if yaml.Unmarshal([]byte(document), &role) == nil && role.Kind == "ClusterRole" && role.Name == "inlay-scheduler" {
			rules = role.Rules
		}
	}
	may := func(verb, group, resource string) {
		require.True(t, slices.ContainsFunc(rules, func(r rbacv1.PolicyRule) bool {
			return slices.Contains(r.Verbs, verb) && slices.Contains(r.APIGroups, group) && slices.Contains(r.Resources, resource)
		}), "%s %s.%s", verb, resource, group)
	}
	for _, kind := range OwnerKinds {
		may("get", kind.Group, kind.Resource)
	}
	for _, api := range APIs {
		may("list", api.Group, api.Resource)
		may("watch", api.Group, api.Resource)
	}
	may("patch", Volcano.Group, Volcano.Resource)
}
