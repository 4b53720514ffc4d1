package podgroup

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// An OwnerKind is a kind of workload that Inlay reads.
type OwnerKind struct {
	schema.GroupVersionResource
	Kind string
	// Short, unless "", is another name for it on a command line.
	Short string
	// NameLabel, unless "", is the label in which its pods have its name.
	NameLabel string

	read func(o *Owner, spec map[string]any, vendors hami.Vendors) error
	// set is for the kinds whose pods are a group without asking.
	set func(r *reading) gang
}

// IsSet reports whether its pods are a group without asking.
func (k *OwnerKind) IsSet() bool { return k.set != nil }

func resource(group, version, plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: version, Resource: plural}
}

func kubeflow(version, kind string) *OwnerKind {
	return &OwnerKind{
		GroupVersionResource: resource("kubeflow.org", version, strings.ToLower(kind)+"s"), Kind: kind, NameLabel: kubeflowName,
		read: decoded(readKubeflow), set: kubeflowGang,
	}
}

var (
	job    = &OwnerKind{GroupVersionResource: resource("batch", "v1", "jobs"), Kind: "Job", read: decoded(readJob)}
	jobSet = &OwnerKind{
		GroupVersionResource: resource("jobset.x-k8s.io", "v1alpha2", "jobsets"), Kind: "JobSet", NameLabel: jobSetPrefix + "jobset-name",
		read: decoded(readJobSet), set: jobSetGang,
	}
	leaderWorkerSet = &OwnerKind{
		GroupVersionResource: resource("leaderworkerset.x-k8s.io", "v1", "leaderworkersets"), Kind: "LeaderWorkerSet", Short: "lws", NameLabel: lwsPrefix + "name",
		read: decoded(readLeaderWorkerSet), set: leaderWorkerGang,
	}
	mpiJob = kubeflow("v2beta1", "MPIJob")

	// OwnerKinds must each be in the scheduler's role in the chart.
	OwnerKinds = []*OwnerKind{
		job, jobSet, leaderWorkerSet, mpiJob,
		kubeflow("v1", "PyTorchJob"), kubeflow("v1", "TFJob"), kubeflow("v1", "JAXJob"), kubeflow("v1", "XGBoostJob"), kubeflow("v1", "PaddleJob"), kubeflow("v1", "MPIJob"),
		{GroupVersionResource: resource("trainer.kubeflow.org", "v1alpha1", "trainjobs"), Kind: "TrainJob", NameLabel: jobSet.NameLabel},
		{GroupVersionResource: resource("batch.volcano.sh", "v1alpha1", "jobs"), Kind: "Job", Short: "vcjob", NameLabel: "volcano.sh/job-name", read: decoded(readVolcanoJob)},
		{GroupVersionResource: resource("batch", "v1", "cronjobs"), Kind: "CronJob"},
		{GroupVersionResource: resource("apps", "v1", "deployments"), Kind: "Deployment", Short: "deploy"},
		{GroupVersionResource: resource("apps", "v1", "replicasets"), Kind: "ReplicaSet", Short: "rs"},
		{GroupVersionResource: resource("apps", "v1", "statefulsets"), Kind: "StatefulSet", Short: "sts", read: decoded(readStatefulSet)},
		{GroupVersionResource: resource("ray.io", "v1", "rayclusters"), Kind: "RayCluster", NameLabel: "ray.io/cluster"},
		{GroupVersionResource: resource("ray.io", "v1", "rayjobs"), Kind: "RayJob"},
		{GroupVersionResource: resource("ray.io", "v1", "rayservices"), Kind: "RayService"},
	}
)

// A Ref names a workload in the namespace of what refers to it. Its Kind is nil for none, and its UID may be unknown.
type Ref struct {
	Kind            *OwnerKind
	Namespace, Name string
	UID             types.UID
}

func (r Ref) String() string { return fmt.Sprintf("%s %.120s", r.Kind.Kind, r.Name) }

// ControllerOf returns an object's controller, if Inlay reads its kind.
func ControllerOf(object metav1.Object) Ref {
	if c := metav1.GetControllerOfNoCopy(object); c != nil {
		group, version, _ := strings.Cut(c.APIVersion, "/")
		for _, k := range OwnerKinds {
			if k.Kind == c.Kind && k.Group == group && k.Version == version {
				return Ref{k, object.GetNamespace(), c.Name, c.UID}
			}
		}
	}
	return Ref{}
}

// OwnerOf returns the workload that says most about a pod. A set is found by its labels, past the Job or StatefulSet between.
func OwnerOf(pod *corev1.Pod) Ref {
	switch labels := pod.Labels; {
	case labels[jobSet.NameLabel] != "":
		return Ref{jobSet, pod.Namespace, labels[jobSet.NameLabel], types.UID(labels[jobSetPrefix+"jobset-uid"])}
	case labels[leaderWorkerSet.NameLabel] != "":
		return Ref{leaderWorkerSet, pod.Namespace, labels[leaderWorkerSet.NameLabel], ""}
	case labels["training.kubeflow.org/operator-name"] == "mpi-operator" && labels[kubeflowName] != "":
		return Ref{mpiJob, pod.Namespace, labels[kubeflowName], ""}
	}
	return ControllerOf(pod)
}

// An Owner is what Inlay keeps of a workload and of those above it. It never changes once it has been read.
type Owner struct {
	Ref
	// Missing, unless nil, says why nothing more is known.
	Missing error

	parent Ref
	// title is the name that its user gave, which for a ReplicaSet is the Deployment's.
	title string
	// marks holds the labels and annotations that Inlay knows.
	marks map[string]string
	parts []part
	// least, unless 0, is how many of its pods must start together. serial is set if it makes them one by one.
	least  int64
	serial bool
}

// A part is the pods of one template.
type part struct {
	name string
	// Parts with one wave are made at the same time. It is "" for the first.
	wave string
	// followers are those of its pods that are made only once another has a node.
	pods, followers int64
	scheduler       string
	cards           bool
}

// Schedulers returns those that the workload's templates name. It is empty for a kind whose templates Inlay does not read.
func (o *Owner) Schedulers() (names []string) {
	for _, p := range o.parts {
		names = append(names, p.scheduler)
	}
	return names
}

var ownerKeys = slices.Concat(queueKeys, minimumKeys, requiredKeys, preferredKeys, unreadKeys(), []string{OptInKey, kaiwoManaged, jobSetExclusive, jobSetSelector})

// ReadOwner reads one workload, without those above it.
func ReadOwner(kind *OwnerKind, object *unstructured.Unstructured, vendors hami.Vendors) *Owner {
	o := &Owner{Ref: Ref{kind, object.GetNamespace(), object.GetName(), object.GetUID()}, parent: ControllerOf(object), title: object.GetName()}
	meta := &metav1.ObjectMeta{Labels: object.GetLabels(), Annotations: object.GetAnnotations()}
	for _, key := range ownerKeys {
		o.mark(key, markOf(meta, key))
	}
	if spec, _ := object.Object["spec"].(map[string]any); kind.read != nil {
		o.Missing = kind.read(o, spec, vendors)
	}
	return o
}

func (o *Owner) mark(key, value string) {
	if value == "" || o.marks[key] != "" {
		return
	} else if o.marks == nil {
		o.marks = map[string]string{}
	}
	o.marks[key] = value
}

// Climb returns a workload with the marks of those above it. get fails only if asking again may help, and otherwise
// sets Missing.
func Climb(ref Ref, get func(Ref) (*Owner, error)) (*Owner, error) {
	// A user can make owners refer to each other in a ring.
	const mostAbove = 3
	found, err := get(ref)
	if err != nil {
		return nil, err
	} else if found.Missing == nil && ref.UID != "" && found.UID != ref.UID {
		return &Owner{Ref: ref, Missing: fmt.Errorf("the %s of that name is another one", ref.Kind.Kind)}, nil
	}
	o := *found
	o.Ref, o.marks = ref, nil
	for height := 0; ; height++ {
		for key, value := range found.marks {
			o.mark(key, value)
		}
		if height == mostAbove || found.parent.Kind == nil {
			return &o, nil
		}
		if found.Kind.Kind == "ReplicaSet" {
			o.title = found.parent.Name
		}
		if found, err = get(found.parent); err != nil {
			return nil, err
		}
	}
}

func decoded[Spec any](read func(*Owner, *Spec, hami.Vendors)) func(*Owner, map[string]any, hami.Vendors) error {
	return func(o *Owner, content map[string]any, vendors hami.Vendors) error {
		var spec Spec
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, &spec)
		if err == nil {
			read(o, &spec, vendors)
		}
		return err
	}
}
