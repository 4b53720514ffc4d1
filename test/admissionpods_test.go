package test

import (
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	optedOut   = hami.WebhookLabel + "=" + hami.WebhookIgnore
	notTaken   = corev1.DefaultSchedulerName
	privileged = "{privileged: true}"
)

func limitsOf(container corev1.Container) Want {
	limits := Want{}
	for name, amount := range container.Resources.Limits {
		limits[name] = amount.String()
	}
	return limits
}

func (r *admissionRig) schedulerOf(pod *manifest) string {
	r.Helper()
	return asPod(r.quiet(r.try(pod))).Spec.SchedulerName
}

func podDefaults(r *admissionRig) {
	const percent = "nvidia.com/gpumem-percentage"
	for name, test := range map[string]struct {
		asks, gets Want
		scheduler  string
	}{
		"a bare card gets all cores":    {GPU(1, 0, -1), GPU(1, 0, 100), "inlay"},
		"and so does all of its memory": {GPU(2, 0, -1).With(percent, "100"), GPU(2, 0, 100).With(percent, "100"), "inlay"},
		"but not a part of it":          {GPU(1, 0, -1).With(percent, "33"), nil, "inlay"},
		"memory alone gets a count":     {Want{"nvidia.com/gpumem": "3k"}, GPU(1, 3000, -1), "inlay"},
		"cores alone get a count":       {Want{"nvidia.com/gpucores": "30"}, GPU(1, 0, 30), "inlay"},
		"Koordinator's share gets NVIDIA's": {
			Want{"koordinator.sh/gpu": "30"}, GPU(1, 0, 30).With(percent, "30").With("koordinator.sh/gpu", "30"), "inlay",
		},
		"a DCU needs no default":              {DCU(1, 0, -1), nil, "inlay"},
		"nor does AMD's card":                 {AMD(1, 8000, 15), nil, "inlay"},
		"a MIG instance is a reservation":     {Want{"nvidia.com/mig-1g.10gb": "1"}, nil, "inlay"},
		"and so is a partition":               {Want{"amd.com/cpx_nps4": "1"}, nil, "inlay"},
		"an amount of 0 is none":              {GPU(0, 0, -1), nil, notTaken},
		"nor is another device of the vendor": {Want{"nvidia.com/hostdev": "1"}, nil, notTaken},
		"nor CPU":                             {Want{}.CPU(500), nil, notTaken},
	} {
		if test.gets == nil {
			test.gets = test.asks
		}
		admitted := r.quiet(r.try(podOf("p", test.asks)))
		pod := asPod(admitted)
		require.Equal(r, test.gets, limitsOf(pod.Spec.Containers[0]), name)
		require.Equal(r, test.scheduler, pod.Spec.SchedulerName, name)
		require.Equal(r, pod.Spec, asPod(r.quiet(r.try(admitted))).Spec, "%s, a second time", name)
	}

	pod := asPod(r.warned("has hygon.com/dcumem but no hygon.com/dcunum, so it gets no card", r.try(podOf("p", Want{"hygon.com/dcumem": "4096"}))))
	require.Equal(r, notTaken, pod.Spec.SchedulerName)
	require.Equal(r, Want{"hygon.com/dcumem": "4096"}, limitsOf(pod.Spec.Containers[0]))

	pod = asPod(r.quiet(r.try(edited(podOf("p", Want{}), "/spec/initContainers", `[{name: fetch, image: fetch,
		env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}], resources: {limits: {nvidia.com/gpu: 1, nvidia.com/priority: 1}}}]`))))
	init := pod.Spec.InitContainers[0]
	require.Equal(r, "inlay", pod.Spec.SchedulerName)
	require.Equal(r, init.Resources.Limits, init.Resources.Requests)
	require.Equal(r, "spec.nodeName", init.Env[0].ValueFrom.FieldRef.FieldPath)
	require.Equal(r, []corev1.EnvVar{{Name: "CUDA_TASK_PRIORITY", Value: "1"}}, init.Env[1:])

	card := GPU(1, 0, -1)
	for scheduler, m := range map[string][]*manifest{
		notTaken:  {podOf("p", card, optedOut), within("left-alone", podOf("p", card))},
		"volcano": {edited(podOf("p", card), "/spec/schedulerName", "volcano")},
	} {
		for _, m := range m {
			pod := asPod(r.quiet(r.try(m)))
			require.Equal(r, scheduler, pod.Spec.SchedulerName)
			require.Equal(r, card, limitsOf(pod.Spec.Containers[0]))
		}
	}
	require.Equal(r, notTaken, r.schedulerOf(podOf("p", Want{}.CPU(500), inQuota+"vision")))
}

func podRefusals(r *admissionRig) {
	share, card := podOf("p", GPU(1, 1000, 10)), podOf("p", GPU(1, 0, -1))
	for cause, pod := range map[string]*manifest{
		"gpumem-percentage is 101; write a percentage from 0 to 100": podOf("p", Want{"nvidia.com/gpumem-percentage": "101"}),
		"amd.com/gpucores is 0; write a percentage from 1 to 100":    podOf("p", AMD(1, 0, 0)),
		"gpumem is 16Gi, but it counts MiB, not bytes; write 16384":  podOf("p", Want{"nvidia.com/gpumem": "16Gi"}),
		"koordinator.sh/gpu cannot be mixed with nvidia.com/gpu":     podOf("p", GPU(1, 0, -1).With("koordinator.sh/gpu", "100")),
		"container main is privileged":                               edited(share, "/spec/containers/0/securityContext", privileged),
		"container tune is privileged":                               edited(share, "/spec/initContainers", "[{name: tune, image: tune, securityContext: "+privileged+"}]"),
		"pod has node assigned":                                      edited(card, "/spec/nodeName", "a100-0"),
	} {
		r.refused(cause, r.try(pod))
	}
	r.warned("container main is privileged", r.try(edited(card, "/spec/containers/0/securityContext", privileged)))
	r.quiet(r.try(edited(podOf("p", Want{}), "/spec/nodeName", "a100-0", "/spec/containers/0/securityContext", privileged)))
	r.quiet(r.try(edited(podOf("p", GPU(1, 0, -1), corev1.MirrorPodAnnotationKey+": hash"), "/spec/nodeName", "a100-0")))
}

func aliasedPods(r *admissionRig) {
	for _, alias := range []string{"hami-scheduler", "koord-scheduler"} {
		created := r.create(edited(podOf(alias, Want{"nvidia.com/gpumem": "3000"}, "alias="+alias), "/spec/schedulerName", alias))
		pod := r.runningPods(1, "alias="+alias)[0]
		require.Equal(r, alias, pod.Spec.SchedulerName)
		require.Contains(r, pod.Annotations[allocatedKey], ",NVIDIA,3000,0:;")
		r.quiet(r.remove(created))
	}
}

func resourceQuotaAtAdmission(r *admissionRig) {
	const namespace = "limited"
	r.namespace(namespace, nil)
	try := func(want Want) *answer { return r.try(within(namespace, podOf("p", want))) }
	for name, spec := range map[string]string{
		"memory": "{hard: {limits.hygon.com/dcumem: 10000}}",
		"scoped": "{hard: {limits.hygon.com/dcucores: 0}, scopes: [Terminating]}",
	} {
		r.create(within(namespace, parse("{apiVersion: v1, kind: ResourceQuota, metadata: {name: "+name+"}, spec: "+spec+"}")))
	}
	r.create(within(namespace, podOf("holder", DCU(1, 5000, 10), "role=holder")))
	r.runningPods(1, "role=holder")
	r.until("the pod is counted", func() error { return unless(try(DCU(2, 2501, 10)).err != nil) })
	r.refused("exceeding resource quota: memory allows 10000 of limits.hygon.com/dcumem, of which 5000 is used, and the pod needs 5002", try(DCU(2, 2501, 10)))
	r.quiet(try(DCU(2, 2500, 10)))
	r.refused("exceeding resource quota: memory", try(DCU(1, 0, -1)))
	r.quiet(try(GPU(1, 0, -1)))
	r.refused("exceeding resource quota: scoped allows 0", r.try(edited(within(namespace, podOf("p", DCU(1, 100, 10))), "/spec/activeDeadlineSeconds", "60")))
}

func quotaPods(r *admissionRig) {
	cpu := Want{}.CPU(500)
	require.Equal(r, "inlay", r.schedulerOf(podOf("p", cpu, inQuota+"vision")))
	require.Equal(r, "inlay", r.schedulerOf(within("bound", podOf("p", cpu))))
	require.Equal(r, "inlay", r.schedulerOf(within("bound", podOf("p", cpu, optedOut))))
	r.refused("pod has node assigned", r.try(edited(within("bound", podOf("p", cpu)), "/spec/nodeName", "a100-0")))
	r.refused("needs 9 of cpu, but the max of quota speech is 8", r.try(within("bound", workloadOf("Job", "w", Want{}.CPU(9000)))))

	require.Equal(r, notTaken, r.schedulerOf(podOf("p", cpu)))
	require.Equal(r, notTaken, r.schedulerOf(podOf("p", GPU(1, 0, -1), optedOut)))
	require.Equal(r, notTaken, r.schedulerOf(within("left-alone", podOf("p", cpu, inQuota+"vision"))))
}

func configuredPods(r *admissionRig) {
	admitted := r.quiet(r.try(edited(podOf("p", Want{"nvidia.com/gpumem": "500"}), "/spec/containers/1", "{name: log, image: log}")))
	pod := asPod(admitted)
	require.Equal(r, GPU(2, 500, -1), limitsOf(pod.Spec.Containers[0]))
	require.Equal(r, "nvidia", *pod.Spec.RuntimeClassName)
	require.Equal(r, []corev1.EnvVar{{Name: "GPU_CORE_UTILIZATION_POLICY", Value: "force"}}, pod.Spec.Containers[0].Env)
	hidden := []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "none"}}
	require.Equal(r, hidden, pod.Spec.Containers[1].Env)
	require.Equal(r, pod.Spec, asPod(r.quiet(r.try(admitted))).Spec)

	pod = asPod(r.quiet(r.try(podOf("p", Want{}))))
	require.Equal(r, hidden, pod.Spec.Containers[0].Env)
	require.Nil(r, pod.Spec.RuntimeClassName)
	require.Equal(r, "inlay", r.schedulerOf(podOf("p", Want{"acme.example/xpu": "1"})))
	// This manager was given no alias.
	pod = asPod(r.quiet(r.try(edited(podOf("p", GPU(1, 0, -1)), "/spec/schedulerName", "hami-scheduler"))))
	require.Equal(r, GPU(1, 0, -1), limitsOf(pod.Spec.Containers[0]))
}
