package test

import (
	"maps"
	"strings"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

var (
	oneCard  = GPU(1, 0, -1)
	oneShare = GPU(1, 1000, 10)
)

// kaiwoLabels are those of Ada's workload and of its pods.
func kaiwoLabels(kind, name string) map[string]string {
	kaiwoType := map[bool]string{true: "job", false: "service"}[strings.HasSuffix(kind, "Job")]
	return map[string]string{kaiwo + "managed": "true", kaiwo + "user": "ada.l-lab.example", kaiwo + "name": name, kaiwo + "type": kaiwoType}
}

func (r *admissionRig) isManaged(m *manifest, name, quota string) {
	r.Helper()
	require.Subset(r, m.GetLabels(), kaiwoLabels(m.GetKind(), name))
	require.Empty(r, m.GetFinalizers())
	require.NotEmpty(r, templatesOf(m))
	for _, template := range templatesOf(m) {
		require.Equal(r, "inlay", template.Spec.SchedulerName)
		require.Subset(r, template.Labels, kaiwoLabels(m.GetKind(), name))
		require.Equal(r, quota, template.Labels[elasticquota.NameLabel])
	}
}

// isUntouched compares with what the API server makes of a workload by itself.
func (r *admissionRig) isUntouched(sent *manifest) {
	r.Helper()
	admitted, alone := r.quiet(r.try(sent)), r.quiet(r.try(within("left-alone", sent.DeepCopy())))
	r.sameButForUID(alone, admitted)
}

func (r *admissionRig) sameButForUID(want, got *manifest) {
	r.Helper()
	text := func(m *manifest) string {
		essence := manifest{Object: map[string]any{"spec": m.Object["spec"], "labels": m.GetLabels()}}
		return strings.ReplaceAll(string(must(essence.MarshalJSON())), string(m.GetUID()), "UID")
	}
	require.JSONEq(r, text(want), text(got))
}

func optingIn(r *admissionRig, kind string) {
	r.until("the kind is served", func() error { return r.try(workloadOf(kind, "w", Want{})).err })
	r.isUntouched(workloadOf(kind, "w", AMD(2, 0, -1)))
	r.isUntouched(workloadOf(kind, "w", oneCard, kaiwo+"managed=false", inQueue+"vision"))

	admitted := r.quiet(r.try(workloadOf(kind, "w", Want{}, managed, inQueue+"vision")))
	r.isManaged(admitted, "w", "vision")
	want := kaiwoLabels(kind, "w")
	maps.Copy(want, map[string]string{kaiwo + "run-id": "", "kueue.x-k8s.io/queue-name": "vision"})
	require.Equal(r, want, admitted.GetLabels())
	require.Len(r, templatesOf(admitted), map[string]int{"Job": 1, "Deployment": 1, "RayJob": 4, "RayService": 3}[kind])

	r.isManaged(r.quiet(r.try(workloadOf(kind, "w", oneCard, managed, inQueue+"vision", inQuota+"speech", kaiwo+"user=eve"))), "w", "speech")
	own := edited(workloadOf(kind, "w", oneCard, managed, inQueue+"vision"), "WORKER/metadata/labels", "{app: w, "+elasticquota.NameLabel+": speech}")
	if kind == "Job" || kind == "Deployment" {
		r.isManaged(r.quiet(r.try(own)), "w", "speech")
	}
	// The API server takes no second Job with the first one's selector.
	if kind != "Job" {
		r.sameButForUID(admitted, r.quiet(r.try(admitted)))
	}
}

func dryRunAndGeneratedNames(r *admissionRig, kind string) {
	sent := workloadOf(kind, "tried", oneShare, managed, inQueue+"vision")
	tried := r.quiet(r.try(sent))
	_, err := r.api(sent).Get(r.Context(), "tried", metav1.GetOptions{})
	require.True(r, apierrors.IsNotFound(err), err)
	created := r.create(sent)
	r.sameButForUID(tried, created)
	r.quiet(r.remove(created))

	sent.SetName("")
	sent.SetGenerateName("sweep-")
	first, second := r.create(sent), r.create(sent)
	require.NotEqual(r, first.GetName(), second.GetName())
	for _, m := range []*manifest{first, second} {
		r.isManaged(m, "sweep", "vision")
		r.quiet(r.remove(m))
	}
}

func workloadRefusals(r *admissionRig, kind string) {
	of := func(want Want, marks ...string) *manifest { return workloadOf(kind, "w", want, marks...) }
	for cause, m := range map[string]*manifest{
		"template: container main: nvidia.com/gpumem is 8Gi, but it counts MiB":       of(Want{"nvidia.com/gpumem": "8Gi"}),
		"container main is privileged":                                                edited(of(oneShare), "WORKER/spec/containers/0/securityContext", privileged),
		"pod has node assigned":                                                       edited(of(oneCard), "WORKER/spec/nodeName", "a100-0"),
		"one pod needs 7k of inlay.dev/gpu-milli, but the max of quota vision is 6k":  of(GPU(7, 0, -1), managed, inQueue+"vision"),
		"one pod needs 8k of inlay.dev/gpu-milli, but the max of quota vision is 6k":  of(GPU(8, 0, -1), inQueue+"vision"),
		"one pod needs 3k of inlay.dev/gpu-milli, but the max of quota org is 2k":     of(GPU(3, 0, -1), managed, inQuota+"lab"),
		"one pod needs 9 of cpu, but the max of quota speech is 8, so it could never": within("bound", of(oneCard.CPU(9000))),
		"quota org, which holds quotas rather than pods":                              of(oneCard, managed, inQuota+"org"),
		"is not preemptible, but the min of quota vision is 1k": edited(of(GPU(2, 0, -1), managed, inQuota+"vision"),
			"WORKER/metadata/labels", `{app: w, `+elasticquota.PreemptibleLabel+`: "false"}`),
	} {
		r.refused(cause, r.try(m))
	}
	// Another scheduler's pods are none of Inlay's business.
	r.quiet(r.try(edited(of(Want{"nvidia.com/gpumem": "8Gi"}), "WORKER/spec/schedulerName", "volcano")))
}

func workloadWarnings(r *admissionRig, kind string) {
	of := func(want Want, marks ...string) *manifest { return workloadOf(kind, "w", want, marks...) }
	for words, m := range map[string]*manifest{
		"no present node could hold this pod, even if idle: 3 with too few suitable cards": of(GPU(9, 0, -1)),
		"2 with too few suitable cards, 1 with too little cpu":                             of(oneCard.CPU(65_000)),
		"1 with other labels":                                       edited(of(oneCard), "WORKER/spec/nodeSelector", "{pool: none}"),
		`names quota later, which does not exist`:                   of(oneCard, managed, inQueue+"later"),
		"reaches the pods only with the label " + kaiwo + "managed": of(Want{}, inQuota+"vision"),
		`names the scheduler "volcano"`:                             edited(of(oneCard, managed), "WORKER/spec/schedulerName", "volcano"),
	} {
		r.warned(words, r.try(m))
	}
	r.quiet(r.try(of(GPU(8, 0, -1).CPU(64_000))))
}

// deleting has a quota shrink below a workload, which then passes no check.
func deleting(r *admissionRig, kind string) {
	q := r.quota(ElasticQuota("shrinking-"+strings.ToLower(kind), "", "inlay.dev/gpu-milli=8000"))
	sent := workloadOf(kind, "doomed", oneShare, managed, inQuota+q.GetName())
	sent.SetFinalizers([]string{kaiwo + "finalizer"})
	m := r.create(sent)
	r.quiet(r.patch(q, "spec: {max: {inlay.dev/gpu-milli: 1}}"))
	sent.SetName("second")
	r.until("the max binds", func() error { return unless(apierrors.IsForbidden(r.try(sent).err)) })
	r.quiet(r.patch(m, "metadata: {labels: {"+kaiwo+"user: null}}"))
	r.warned("it stays until you remove the finalizer", r.remove(m))
	r.quiet(r.patch(m, "metadata: {finalizers: null}"))
	_, err := r.api(m).Get(r.Context(), m.GetName(), metav1.GetOptions{})
	require.True(r, apierrors.IsNotFound(err), err)

	// A max that has just been raised counts at once.
	r.quiet(r.patch(q, "spec: {max: {inlay.dev/gpu-milli: 8000}}"))
	r.quiet(r.try(sent))
}

func managedDeployment(r *admissionRig) {
	m := r.create(edited(workloadOf("Deployment", "serve", Want{"nvidia.com/gpumem": "2000"}, managed, inQueue+"vision"), "/spec/replicas", "2"))
	for _, pod := range r.runningPods(2, "app=serve,"+inQuota+"vision") {
		require.Subset(r, pod.Labels, kaiwoLabels("Deployment", "serve"))
		require.Contains(r, pod.Annotations[allocatedKey], ",NVIDIA,2000,0:;")
	}
	r.quiet(r.remove(m))
	r.warned("a set of 7 pods needs 7k of inlay.dev/gpu-milli, but the max of quota vision is 6k, so not all can run at once",
		r.try(edited(workloadOf("Deployment", "w", oneCard, managed, inQueue+"vision"), "/spec/replicas", "7")))

	// A label that the selector reads is the user's.
	selected := edited(workloadOf("Deployment", "w", oneCard, managed),
		"/spec/selector", "{matchLabels: {"+kaiwo+"name: mine}}", "WORKER/metadata/labels", "{"+kaiwo+"name: mine}")
	require.Equal(r, "mine", templatesOf(r.quiet(r.try(selected)))[0].Labels[kaiwo+"name"])
	long := strings.Repeat("a", 62)
	r.isManaged(r.warned("a DNS label is recommended", r.try(edited(workloadOf("Deployment", "w", oneCard, managed), "/metadata/name", long+"-and-more"))), long, "")
}

func movingJobs(r *admissionRig) {
	toSpeech, toVision := "metadata: {labels: {kueue.x-k8s.io/queue-name: speech}}", "metadata: {labels: {"+elasticquota.NameLabel+": vision}}"
	// With a gate its pod stays, where a simulated one would finish.
	job := r.create(edited(workloadOf("Job", "moving", oneShare, managed, inQueue+"vision"), "WORKER/spec/schedulingGates", "[{name: example.com/hold}]"))
	r.isManaged(r.quiet(r.patch(job, toSpeech)), "moving", "speech")
	r.quiet(r.patch(job, "spec: {suspend: false}"))
	r.refused(`the Job is running in quota "speech" and cannot move to "vision"; suspend it first`, r.patch(job, toVision))
	r.refused("cannot move", r.patch(job, "metadata: {labels: {kueue.x-k8s.io/queue-name: vision}}"))
	r.quiet(r.patch(job, "metadata: {labels: {"+elasticquota.NameLabel+": speech}}"))

	r.quiet(r.patch(job, "spec: {suspend: true}"))
	r.until("the suspended Job moves", func() error { return r.patch(job, toVision).err })
	r.isManaged(r.quiet(r.patch(job, "spec: {suspend: false}")), "moving", "vision")
	stripped := r.quiet(r.patch(job, "[{op: replace, path: /metadata/labels, value: {team: a}}]"))
	require.Equal(r, map[string]string{"team": "a"}, stripped.GetLabels())
	r.quiet(r.remove(job))
}

func rayRules(r *admissionRig) {
	const workers = "/spec/rayClusterSpec/workerGroupSpecs/0"
	job := workloadOf("RayJob", "w", oneCard, managed, inQueue+"vision")
	for cause, pair := range map[string][2]string{
		"minReplicas 5, maxReplicas 4":                     {workers + "/minReplicas", "5"},
		"nvidia.com/gpu needs a limit that equals":         {"WORKER/spec/containers/0/resources", "{requests: {nvidia.com/gpu: 1}}"},
		"nvidia.com/gpu must be a whole number":            {"WORKER/spec/containers/0/resources", "{limits: {nvidia.com/gpu: 1500m}}"},
		"nvidia.com/gpu is negative":                       {"WORKER/spec/containers/0/resources", "{limits: {nvidia.com/gpu: -1}}"},
		"cpu has a request above its limit":                {"WORKER/spec/containers/0/resources", "{limits: {cpu: 1}, requests: {cpu: 2}}"},
		`"1e-999999999" is not a usable amount`:            {"WORKER/spec/containers/0/resources", `{limits: {cpu: "1e-999999999"}}`},
		"spec.submitterPodTemplate: pod has no containers": {"/spec/submitterPodTemplate", "{}"},
	} {
		r.refused(cause, r.try(edited(job, pair[0], pair[1])))
	}
	r.warned("so none of these workers can run", r.try(edited(job, workers+"/replicas", "0", workers+"/minReplicas", "0",
		"WORKER/spec/containers/0/resources", "{limits: {nvidia.com/gpu: 7}}")))

	selecting := edited(job, "/spec", "{entrypoint: train, clusterSelector: {ray.io/cluster: standing}}")
	require.Subset(r, r.quiet(r.try(selecting)).GetLabels(), kaiwoLabels("RayJob", "w"))

	running := r.create(job)
	r.quiet(r.patch(running, "status: {jobDeploymentStatus: Running}", "status"))
	r.refused("the RayJob is running", r.patch(running, "metadata: {labels: {kueue.x-k8s.io/queue-name: speech}}"))
	r.quiet(r.patch(running, "status: {jobDeploymentStatus: Suspended}", "status"))
	r.isManaged(r.quiet(r.patch(running, "metadata: {labels: {kueue.x-k8s.io/queue-name: speech}}")), "w", "speech")
	r.quiet(r.remove(running))
}

func enforcedWorkloads(r *admissionRig) {
	for _, kind := range workloadKinds {
		fit := r.quiet(r.try(workloadOf(kind, "fit", AMD(2, 0, -1))))
		r.isManaged(fit, "fit", "")
		require.NotContains(r, fit.GetLabels(), "kueue.x-k8s.io/queue-name")
		r.isManaged(r.quiet(r.try(workloadOf(kind, "w", oneCard, kaiwo+"managed=false"))), "w", "")
		r.isManaged(r.quiet(r.try(edited(workloadOf(kind, "w", Want{}), "WORKER/spec/initContainers",
			"[{name: fetch, image: fetch, resources: {limits: {nvidia.com/gpu: 1}}}]"))), "w", "")
		for _, name := range []string{"amd.com/cpx_nps4", "nvidia.com/mig-1g.10gb"} {
			m := edited(workloadOf(kind, "w", Want{}), "WORKER/spec/containers/0/resources", "{limits: {"+name+": 1}}")
			r.isManaged(r.warned("3 with too little "+name, r.try(m)), "w", "")
		}
		r.isUntouched(workloadOf(kind, "w", GPU(0, 0, -1), kaiwo+"managed=false"))
		r.isUntouched(workloadOf(kind, "w", Want{}.CPU(500)))
	}
	r.isManaged(r.quiet(r.try(workloadOf("Deployment", "w", GPU(8, 0, -1)))), "w", "")
}
