package podgroup

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// This file knows which pods each kind of workload makes at the same time. A group must never wait for a pod that is
// made only once others run.

const (
	jobSetPrefix    = "jobset.sigs.k8s.io/"
	jobSetExclusive = "alpha.jobset.sigs.k8s.io/exclusive-topology"
	jobSetSelector  = "alpha.jobset.sigs.k8s.io/node-selector"
	lwsPrefix       = "leaderworkerset.sigs.k8s.io/"
)

// A gang is one of a workload's groups.
type gang struct {
	// suffix follows the workload's name, and instance tells it from an earlier run whose pods may still be there.
	suffix, instance string
	size             int64
	// shared is set if the pods of another part may join, and state a larger size.
	shared bool
}

type template struct {
	Spec corev1.PodSpec `json:"spec"`
}

func (t *template) part(name string, pods int64, vendors hami.Vendors) part {
	return part{name: name, pods: pods, scheduler: cmp.Or(t.Spec.SchedulerName, corev1.DefaultSchedulerName), cards: vendors.Reserves(&corev1.Pod{Spec: t.Spec})}
}

// count keeps a number so small that no sum of products overflows.
func count(given *int64) int64 { return min(max(ptr.Deref(given, 1), 0), MaxSize+1) }

// peers returns a pod's own part, and the parts that are made with it and that Inlay places. A webhook may have given the
// pod to Inlay. It has then done so with the parts that want cards, and if the pod wants none, with all. shared is set if
// another part may yet be Inlay's.
func (r *reading) peers(name string) (own part, peers []part, shared bool) {
	i := slices.IndexFunc(r.owner.parts, func(p part) bool { return p.name == name })
	if i < 0 {
		return own, nil, false
	}
	own = r.owner.parts[i]
	for _, p := range r.owner.parts {
		if p.wave != own.wave {
			continue
		}
		shared = shared || p.name != own.name
		if r.serves(p.scheduler) || p.scheduler == own.scheduler && (p.cards || !own.cards) {
			peers = append(peers, p)
		}
	}
	return own, peers, shared
}

func podsOf(parts []part) (pods int64) {
	for _, p := range parts {
		pods += p.pods
	}
	return pods
}

type jobSpec struct {
	Parallelism *int64   `json:"parallelism"`
	Completions *int64   `json:"completions"`
	Template    template `json:"template"`
}

func (s *jobSpec) pods() int64 {
	return min(count(s.Parallelism), count(cmp.Or(s.Completions, s.Parallelism)))
}

func readJob(o *Owner, spec *jobSpec, vendors hami.Vendors) {
	o.parts = []part{spec.Template.part("", spec.pods(), vendors)}
}

func readStatefulSet(o *Owner, spec *struct {
	Policy appsv1.PodManagementPolicyType `json:"podManagementPolicy"`
}, _ hami.Vendors,
) {
	o.serial = spec.Policy != appsv1.ParallelPodManagement
}

type volcanoJobSpec struct {
	SchedulerName string `json:"schedulerName"`
	Tasks         []struct {
		Template template `json:"template"`
	} `json:"tasks"`
}

func readVolcanoJob(o *Owner, spec *volcanoJobSpec, _ hami.Vendors) {
	for _, task := range spec.Tasks {
		o.parts = append(o.parts, part{scheduler: cmp.Or(task.Template.Spec.SchedulerName, spec.SchedulerName)})
	}
}

type jobSetSpec struct {
	StartupPolicy struct {
		Order string `json:"startupPolicyOrder"`
	} `json:"startupPolicy"`
	Jobs []struct {
		Name      string `json:"name"`
		Replicas  *int64 `json:"replicas"`
		DependsOn []struct {
			Name   string `json:"name"`
			Status string `json:"status"`
		} `json:"dependsOn"`
		Template struct {
			Meta struct {
				Annotations map[string]string `json:"annotations"`
			} `json:"metadata"`
			Spec jobSpec `json:"spec"`
		} `json:"template"`
	} `json:"replicatedJobs"`
}

// exclusive reports whether JobSet admits a Job's other pods only once its first has a node.
func exclusive(annotations map[string]string) bool {
	return annotations[jobSetExclusive] != "" && annotations[jobSetSelector] == ""
}

func readJobSet(o *Owner, spec *jobSetSpec, vendors hami.Vendors) {
	// Jobs that wait for the same are made together. Their wave has the name of the first.
	waves := map[string]string{"": ""}
	for i, j := range spec.Jobs {
		var awaited []string
		for _, other := range j.DependsOn {
			awaited = append(awaited, other.Name+"="+other.Status)
		}
		if spec.StartupPolicy.Order == "InOrder" && i > 0 {
			awaited = append(awaited, spec.Jobs[i-1].Name)
		}
		slices.Sort(awaited)
		key := strings.Join(awaited, ",")
		if _, known := waves[key]; !known {
			waves[key] = j.Name
		}
		p := j.Template.Spec.Template.part(j.Name, count(j.Replicas)*j.Template.Spec.pods(), vendors)
		p.wave = waves[key]
		if exclusive(o.marks) || exclusive(j.Template.Meta.Annotations) {
			p.followers = max(p.pods-count(j.Replicas), 0)
		}
		o.parts = append(o.parts, p)
	}
}

func jobSetGang(r *reading) gang {
	labels, annotations := r.pod.Labels, r.pod.Annotations
	own, peers, shared := r.peers(labels[jobSetPrefix+"replicatedjob-name"])
	g := gang{suffix: own.wave, shared: shared, instance: labels[jobSetPrefix+"restart-attempt"]}
	var followers int64
	for _, p := range peers {
		followers += p.followers
	}
	if own.followers > 0 && annotations["batch.kubernetes.io/job-completion-index"] != "0" {
		g.instance, g.size = g.instance+"/followers", followers
	} else {
		g.size = podsOf(peers) - followers
	}
	return g
}

type leaderWorkerSpec struct {
	StartupPolicy string `json:"startupPolicy"`
	Templates     struct {
		Leader *template `json:"leaderTemplate"`
		Worker template  `json:"workerTemplate"`
	} `json:"leaderWorkerTemplate"`
}

func readLeaderWorkerSet(o *Owner, spec *leaderWorkerSpec, vendors hami.Vendors) {
	o.parts = []part{cmp.Or(spec.Templates.Leader, &spec.Templates.Worker).part("leader", 1, vendors), spec.Templates.Worker.part("worker", 0, vendors)}
	if spec.StartupPolicy == "LeaderReady" {
		o.parts[1].wave = "workers"
	}
}

// leaderWorkerGang takes the size from the pod, since replicas of two sizes run during an update.
func leaderWorkerGang(r *reading) gang {
	labels := r.pod.Labels
	size, _ := strconv.ParseInt(r.pod.Annotations[lwsPrefix+"size"], 10, 32) // What is no number makes no group.
	g := gang{suffix: labels[lwsPrefix+"group-index"], instance: labels[lwsPrefix+"template-revision-hash"], size: size}
	leads, role := labels[lwsPrefix+"worker-index"] == "0", "worker"
	if leads {
		role = "leader"
	}
	_, peers, shared := r.peers(role)
	// With exclusive placement the workers are made once the leader has a node.
	apart := len(peers) == 1 && !shared || r.pod.Annotations[lwsPrefix+"exclusive-topology"] != ""
	g.shared = shared && !apart && size > 1
	if apart && !leads {
		g.instance += "/workers"
	}
	switch alone := apart || len(peers) == 1; {
	case alone && leads:
		g.size = 1
	case alone:
		g.size = size - 1
	}
	return g
}

type replicaSpecs map[string]struct {
	Replicas *int64   `json:"replicas"`
	Template template `json:"template"`
}

type kubeflowSpec struct {
	PyTorch    replicaSpecs `json:"pytorchReplicaSpecs"`
	TensorFlow replicaSpecs `json:"tfReplicaSpecs"`
	JAX        replicaSpecs `json:"jaxReplicaSpecs"`
	XGBoost    replicaSpecs `json:"xgbReplicaSpecs"`
	Paddle     replicaSpecs `json:"paddleReplicaSpecs"`
	MPI        replicaSpecs `json:"mpiReplicaSpecs"`

	LauncherPolicy string `json:"launcherCreationPolicy"`
	Elastic        struct {
		MinReplicas *int64 `json:"minReplicas"`
	} `json:"elasticPolicy"`
	RunPolicy struct {
		Scheduling struct {
			MinAvailable  int64  `json:"minAvailable"`
			Queue         string `json:"queue"`
			PriorityClass string `json:"priorityClass"`
		} `json:"schedulingPolicy"`
	} `json:"runPolicy"`
}

func readKubeflow(o *Owner, spec *kubeflowSpec, vendors hami.Vendors) {
	for _, specs := range []replicaSpecs{spec.PyTorch, spec.TensorFlow, spec.JAX, spec.XGBoost, spec.Paddle, spec.MPI} {
		for _, name := range slices.Sorted(maps.Keys(specs)) {
			replicas := specs[name]
			p := replicas.Template.part(strings.ToLower(name), count(replicas.Replicas), vendors)
			if p.name == "worker" && spec.Elastic.MinReplicas != nil {
				p.pods = min(p.pods, count(spec.Elastic.MinReplicas))
			}
			if p.name == "launcher" && spec.LauncherPolicy == "WaitForWorkersReady" {
				p.wave = p.name
			}
			o.parts = append(o.parts, p)
		}
	}
	policy := spec.RunPolicy.Scheduling
	o.least = max(policy.MinAvailable, 0)
	o.mark(policyQueue, policy.Queue)
	o.mark(policyPriority, policy.PriorityClass)
}

func kubeflowGang(r *reading) gang {
	own, peers, shared := r.peers(cmp.Or(r.pod.Labels["training.kubeflow.org/replica-type"], r.pod.Labels[kubeflowRole]))
	return gang{suffix: own.wave, size: podsOf(peers), shared: shared}
}

// Leads reports whether a member is one that the others are of no use without, as Ray's head is.
func Leads(pod *corev1.Pod) bool {
	role := pod.Labels[kubeflowRole]
	return pod.Labels["ray.io/node-type"] == "head" || role == "master" || role == "launcher"
}
