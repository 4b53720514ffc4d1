package replay

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// A job is a row of the trace. It gets new pods after each eviction.
type job struct {
	workload.Life
	name string
	pod  workload.Pod
	// milli is for all its pods.
	milli int64
	// movable is set if it consents to moves and has a controller.
	movable bool

	// members are its present pods, and bound is those of them that have a node.
	members, bound []*corev1.Pod
	// started is set once it has ever run.
	started, running, timedOut bool
	// since is when it began to run or to wait.
	since, waited int64
	// Its moves are among its evictions. moving is set from a move until it runs again.
	evictions, moves int
	moving           bool
	// helped is set if others have been moved for it.
	helped bool
	// milliSeconds is the work that it has kept, within the trace's period.
	milliSeconds float64
}

// newJobs returns the jobs in the order of arrival.
func newJobs(timeline *workload.Timeline, w *workload.Workload, movable bool) []*job {
	jobs := make([]*job, len(w.Pods))
	for i, life := range timeline.Lives {
		jobs[i] = &job{Life: life, name: timeline.Pods[i].Name, pod: w.Pods[i], milli: life.Pods * timeline.Pods[i].Demand()}
		jobs[i].pod.Quota, jobs[i].movable = life.Quota, movable && life.Pods == 1
	}
	slices.SortStableFunc(jobs, func(a, b *job) int { return cmp.Compare(a.Arrives, b.Arrives) })
	return jobs
}

// object returns one of its pods. Names differ from run to run, as a controller's do.
func (j *job) object(member int64) *corev1.Pod {
	spec := j.pod
	if j.evictions > 0 {
		spec.Name += fmt.Sprint("-r", j.evictions)
	}
	if j.Pods > 1 {
		spec.Name, spec.Group, spec.GroupSize = fmt.Sprint(spec.Name, "-", member), spec.Name, j.Pods
	}
	pod := spec.Object(scheduler.DefaultName)
	pod.Namespace, pod.Spec.Priority = cmp.Or(j.Namespace, metav1.NamespaceDefault), new(j.Priority)
	if j.Limit > 0 {
		pod.Spec.ActiveDeadlineSeconds = new(j.Limit)
	}
	if j.movable {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, elasticquota.MovableLabel, "true")
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: j.pod.Name, UID: types.UID(j.pod.Name), Controller: new(true)}}
	}
	return pod
}

// outrunsLimit reports whether the kubelet would end the job before it is done.
func (j *job) outrunsLimit() bool { return j.Limit > 0 && j.RunsFor > j.Limit }
