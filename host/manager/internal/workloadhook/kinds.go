package workloadhook

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podspec"
)

// A kind is one sort of workload.
type kind struct {
	schema.GroupVersionKind
	// kaiwoType is the value of typeLabel.
	kaiwoType string
	read      func(*workload, *document)
	// templates is CEL for the list of all pod templates, with OBJECT in place of the object.
	templates string
	// limited is CEL for an OBJECT from which a run time is read.
	limited string
}

var ray = schema.GroupVersion{Group: "ray.io", Version: "v1"}

const onlyTemplate = "[OBJECT.spec.template]"

var limitedJob = hooks.Any("has(OBJECT.spec.activeDeadlineSeconds)", hooks.Entry("OBJECT", "labels", maxExecLabel)+" != ''")

var kinds = []*kind{
	{batchv1.SchemeGroupVersion.WithKind("Job"), "job", readJob, onlyTemplate, limitedJob},
	{appsv1.SchemeGroupVersion.WithKind("Deployment"), "service", readDeployment, onlyTemplate, hooks.Never},
	{ray.WithKind("RayJob"), "job", readRayJob, rayTemplates("rayClusterSpec") + " + [OBJECT.?spec.?submitterPodTemplate.orValue({})]", hooks.Never},
	{ray.WithKind("RayService"), "service", readRayService, rayTemplates("rayClusterConfig"), hooks.Never},
}

func rayTemplates(field string) string {
	return fmt.Sprintf("([OBJECT.?spec.?%s.?headGroupSpec.orValue({})] + OBJECT.?spec.?%[1]s.?workerGroupSpecs.orValue([])).map(g, g.?template.orValue({}))", field)
}

func (k *kind) templatesOf(object string) string {
	return "(" + strings.ReplaceAll(k.templates, "OBJECT", object) + ")"
}

func (k *kind) isLimited(object string) string {
	return strings.ReplaceAll(k.limited, "OBJECT", object)
}

// A document has the fields that any kind is read from. KubeRay's own types would bring its dependencies along.
type document struct {
	Metadata *metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Template              *podspec.Template     `json:"template"`
		Selector              *metav1.LabelSelector `json:"selector"`
		ManualSelector        bool                  `json:"manualSelector"`
		Parallelism           *int32                `json:"parallelism"`
		Completions           *int32                `json:"completions"`
		Replicas              *int32                `json:"replicas"`
		Suspend               bool                  `json:"suspend"`
		ActiveDeadlineSeconds *int64                `json:"activeDeadlineSeconds"`
		RayClusterSpec        *rayCluster           `json:"rayClusterSpec"`
		RayClusterConfig      *rayCluster           `json:"rayClusterConfig"`
		SubmitterPodTemplate  *podspec.Template     `json:"submitterPodTemplate"`
	} `json:"spec"`
	Status struct {
		StartTime           *metav1.Time `json:"startTime"`
		Active              int32        `json:"active"`
		JobDeploymentStatus string       `json:"jobDeploymentStatus"`
		Conditions          []struct {
			Type   batchv1.JobConditionType `json:"type"`
			Status corev1.ConditionStatus   `json:"status"`
		} `json:"conditions"`
	} `json:"status"`
}

type rayCluster struct {
	Head struct {
		Template *podspec.Template `json:"template"`
	} `json:"headGroupSpec"`
	Workers []struct {
		Name        string            `json:"groupName"`
		Template    *podspec.Template `json:"template"`
		Replicas    int32             `json:"replicas"`
		MinReplicas int32             `json:"minReplicas"`
		MaxReplicas *int32            `json:"maxReplicas"`
		Hosts       *int32            `json:"numOfHosts"`
		Suspend     bool              `json:"suspend"`
	} `json:"workerGroupSpecs"`
}

func (d *document) is(condition batchv1.JobConditionType) bool {
	for _, c := range d.Status.Conditions {
		if c.Type == condition {
			return c.Status == corev1.ConditionTrue
		}
	}
	return false
}

func readJob(w *workload, d *document) {
	pods := ptr.Deref(d.Spec.Parallelism, 1)
	pods = min(pods, ptr.Deref(d.Spec.Completions, pods))
	w.add(part{Template: d.Spec.Template, field: "spec.template", pods: int64(pods), least: int64(pods)})
	w.group, w.runTime = jobGroup(d), jobRunTime(d)
	// This is the API server's rule for when a Job's template may change.
	resting := d.Spec.Suspend && d.Status.Active == 0 && (d.Status.StartTime == nil || d.is(batchv1.JobSuspended))
	w.frozen, w.schedulerFrozen = !resting, true
	w.running = !resting && !d.is(batchv1.JobComplete) && !d.is(batchv1.JobFailed)
}

func readDeployment(w *workload, d *document) {
	w.add(part{Template: d.Spec.Template, field: "spec.template", pods: int64(ptr.Deref(d.Spec.Replicas, 1))})
}

func readRayJob(w *workload, d *document) {
	readRayCluster(w, d.Spec.RayClusterSpec, "spec.rayClusterSpec")
	w.add(part{Template: d.Spec.SubmitterPodTemplate, field: "spec.submitterPodTemplate", pods: 1})
	switch d.Status.JobDeploymentStatus {
	case "", "Suspended", "Complete", "Failed", "ValidationFailed":
	default:
		w.running = true
	}
}

func readRayService(w *workload, d *document) {
	readRayCluster(w, d.Spec.RayClusterConfig, "spec.rayClusterConfig")
}

func readRayCluster(w *workload, cluster *rayCluster, field string) {
	if cluster == nil { // A RayJob may select a cluster that exists.
		return
	}
	w.group = rayGroup
	w.add(part{Template: cluster.Head.Template, field: field + ".headGroupSpec.template", pods: 1, least: 1})
	for i, group := range cluster.Workers {
		least, hosts := int64(group.MinReplicas), int64(ptr.Deref(group.Hosts, 1))
		replicas := max(least, int64(group.Replicas))
		most := int64(ptr.Deref(group.MaxReplicas, int32(replicas)))
		p := part{Template: group.Template, field: fmt.Sprintf("%s.workerGroupSpecs[%d].template", field, i), workers: new(group.Name)}
		switch {
		case min(least, int64(group.Replicas), hosts) < 0 || least > most:
			p.malformed = fmt.Errorf("its group has replicas %d, minReplicas %d, maxReplicas %d and numOfHosts %d; "+
				"none may be negative, nor minReplicas above maxReplicas", group.Replicas, least, most, hosts)
		case !group.Suspend:
			p.pods, p.least = min(replicas, most)*hosts, least*hosts
		}
		w.add(p)
	}
}
