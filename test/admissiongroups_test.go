package test

import (
	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	asGroup    = podgroup.OptInKey + ": true"
	inOneRack  = podgroup.TopologyKey + ": example.com/rack"
	jobGroup   = "job-{label:batch.kubernetes.io/controller-uid}"
	rayGroup   = "ray-{label:ray.io/cluster}"
	noGroup    = "  "
	rayWorkers = "/spec/rayClusterConfig/workerGroupSpecs/0"
)

// groupsOf gives each template's group, size and topology.
func groupsOf(m *manifest) (all []string) {
	for _, template := range templatesOf(m) {
		a := template.Annotations
		all = append(all, a["gang.scheduling.koordinator.sh/name"]+" "+a["gang.scheduling.koordinator.sh/min-available"]+" "+a["inlay.dev/group-topology"])
	}
	return all
}

func groupJob(name, parallelism string, want Want, marks ...string) *manifest {
	return edited(workloadOf("Job", name, want, append(marks, asGroup)...), "/spec/parallelism", parallelism)
}

func jobGroups(r *admissionRig) {
	generated := edited(groupJob("w", "4", oneCard, inOneRack), "/metadata/name", `""`, "/metadata/generateName", "sweep-")
	admitted := r.quiet(r.try(generated))
	r.isManaged(admitted, "sweep", "")
	require.Equal(r, []string{jobGroup + " 4 example.com/rack"}, groupsOf(admitted))
	require.Equal(r, string(admitted.GetUID()), templatesOf(admitted)[0].Labels["batch.kubernetes.io/controller-uid"])
	require.Equal(r, []string{jobGroup + " 3 "}, groupsOf(r.quiet(r.try(edited(groupJob("w", "4", oneCard), "/spec/completions", "3")))))
	require.Equal(r, []string{noGroup}, groupsOf(r.quiet(r.try(edited(workloadOf("Job", "w", oneCard, managed), "/spec/parallelism", "4")))))

	manual := func(name string) string {
		return groupsOf(r.quiet(r.try(edited(groupJob(name, "2", oneCard), "/spec/manualSelector", "true", "/spec/selector", "{matchLabels: {app: "+name+"}}"))))[0]
	}
	require.Regexp(r, "^job-[0-9a-f]{16} 2 $", manual("one"))
	require.NotEqual(r, manual("one"), manual("two"))

	own := edited(groupJob("w", "4", oneCard), "WORKER/metadata/labels", "{"+podgroup.Label+": mine}")
	require.Equal(r, []string{noGroup}, groupsOf(r.warned("a group of its own", r.try(own))))
	r.warned("has not opted in", r.try(workloadOf("Job", "w", Want{}, inOneRack)))
	r.warned("the group needs 9 of this pod, but the present nodes could hold only 8", r.try(groupJob("w", "9", oneCard)))
	r.quiet(r.try(groupJob("w", "6", oneCard, inQueue+"vision")))
	for cause, m := range map[string]*manifest{
		"its group of 7 pods needs 7k of inlay.dev/gpu-milli, but the max of quota vision is 6k": groupJob("w", "7", oneCard, inQueue+"vision"),
		"its group of 3 pods needs 9 of cpu, but the max of quota speech is 8":                   within("bound", groupJob("w", "3", Want{}.CPU(3000))),
		`inlay.dev/group is "yes"; write "true" or "false"`:                                      workloadOf("Job", "w", Want{}, podgroup.OptInKey+": yes"),
		"write the key of a node label":                                                          groupJob("w", "2", oneCard, podgroup.TopologyKey+": rack=7"),
		"is for a Job, or for a RayJob":                                                          workloadOf("Deployment", "w", oneCard, asGroup),
		"a template names another scheduler":                                                     edited(groupJob("w", "2", oneCard), "WORKER/spec/schedulerName", "volcano"),
		`min-available is "all"; write a number`: edited(workloadOf("Job", "w", oneCard),
			"WORKER/metadata/annotations", "{"+podgroup.NameKey+": mine, "+podgroup.MinKey+": all}"),
	} {
		r.refused(cause, r.try(m))
	}

	// With a gate its pods stay, where simulated ones would finish.
	job := r.create(edited(groupJob("resized", "2", oneCard, inQueue+"vision"), "WORKER/spec/schedulingGates", "[{name: example.com/hold}]"))
	r.refused("its group of 7 pods", r.patch(job, "spec: {parallelism: 7}"))
	require.Equal(r, []string{jobGroup + " 3 "}, groupsOf(r.quiet(r.patch(job, "spec: {parallelism: 3, suspend: false}"))))
	r.refused("its pods wait until there are 3, but it would make only 2", r.patch(job, "spec: {parallelism: 2}"))
	require.Equal(r, []string{jobGroup + " 3 "}, groupsOf(r.quiet(r.patch(job, "spec: {parallelism: 4}"))))
	r.warned("changes only while it is suspended", r.patch(job, "metadata: {annotations: {"+podgroup.OptInKey+`: "false"}}`))
	r.quiet(r.patch(job, "spec: {parallelism: 0}"))
	r.quiet(r.remove(job))
}

func rayGroups(r *admissionRig) {
	sized := func(size string) []string {
		return []string{rayGroup + " " + size, rayGroup + " " + size, noGroup}
	}
	// The head and two workers are in it. The spare workers and the submitter are not.
	require.Equal(r, append(sized("3 "), noGroup), groupsOf(r.quiet(r.try(workloadOf("RayJob", "w", oneCard, managed)))))
	service := workloadOf("RayService", "grouped", oneCard, asGroup, inOneRack, inQueue+"vision")
	require.Equal(r, sized("5 example.com/rack"), groupsOf(r.quiet(r.try(edited(service, rayWorkers+"/numOfHosts", "2", rayWorkers+"/replicas", "2")))))
	r.refused("its group of 9 pods needs 8k of inlay.dev/gpu-milli", r.try(edited(service, rayWorkers+"/numOfHosts", "4")))
	r.refused(`its group has pods in the quotas "vision" and "speech"`, r.try(edited(service, "WORKER/metadata/labels", "{"+elasticquota.NameLabel+": speech}")))
	plain := workloadOf("RayService", "w", oneCard, managed)
	for _, m := range []*manifest{
		workloadOf("RayService", "w", oneCard), workloadOf("RayService", "w", oneCard, managed, podgroup.OptInKey+": false"),
		edited(plain, rayWorkers+"/minReplicas", "0"), edited(plain, rayWorkers+"/suspend", "true"),
	} {
		require.Equal(r, []string{noGroup, noGroup, noGroup}, groupsOf(r.quiet(r.try(m))))
	}

	m := r.create(service)
	require.Equal(r, templatesOf(m), templatesOf(r.quiet(r.replace(edited(service, rayWorkers+"/minReplicas", "3")))))
	require.Equal(r, sized("2 example.com/rack"), groupsOf(r.quiet(r.patch(m, setting(m, rayWorkers+"/minReplicas", "1")))))
	require.Equal(r, sized("2 "), groupsOf(r.quiet(r.patch(m, "metadata: {annotations: {"+podgroup.TopologyKey+": null}}"))))
	require.Equal(r, []string{noGroup, noGroup, noGroup}, groupsOf(r.quiet(r.patch(m, "metadata: {annotations: {"+podgroup.OptInKey+`: "false"}}`))))
	r.quiet(r.remove(m))
}
