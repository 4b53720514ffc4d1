package test

import (
	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

func updates(r *admissionRig) {
	bob := r.as("bob")
	for kind, scaling := range map[string]string{
		"Deployment": "/spec/replicas",
		"RayJob":     "/spec/rayClusterSpec/workerGroupSpecs/0/replicas",
		"RayService": "/spec/rayClusterConfig/workerGroupSpecs/0/replicas",
	} {
		sent := workloadOf(kind, "steady", oneShare, managed, inQueue+"vision")
		m := r.create(sent)
		for change, a := range map[string]*answer{
			"an annotation":            bob.patch(m, "metadata: {annotations: {note: read}}"),
			"scaling":                  bob.patch(m, setting(m, scaling, "2")),
			"the first manifest":       bob.replace(sent),
			"that manifest, scaled":    bob.replace(edited(sent, scaling, "4")),
			"a forged name for a user": bob.patch(m, "metadata: {labels: {"+kaiwo+"user: eve}}"),
		} {
			require.Equal(r, templatesOf(m), templatesOf(r.quiet(a)), "%s: %s", kind, change)
			require.Equal(r, m.GetLabels(), a.GetLabels(), "%s: %s", kind, change)
		}

		r.isManaged(r.quiet(bob.replace(edited(sent, "WORKER/spec/containers/0/image", "newer"))), "steady", "vision")
		r.isManaged(r.quiet(bob.patch(m, "metadata: {labels: {"+elasticquota.NameLabel+": speech}}")), "steady", "speech")
		r.isManaged(r.quiet(bob.patch(m, "metadata: {labels: {"+elasticquota.NameLabel+": null, kueue.x-k8s.io/queue-name: null}}")), "steady", "")
		r.refused("counts MiB, not bytes", bob.patch(m, setting(m, "WORKER/spec/containers/0/resources/limits/nvidia.com~1gpumem", "8Gi")))
		r.quiet(r.remove(m))
	}

	// KubeRay adds a last group of workers in place, as long as nothing else has changed.
	m := r.create(workloadOf("RayService", "growing", oneShare, managed, inQueue+"vision"))
	grown := r.quiet(bob.patch(m, setting(m, "/spec/rayClusterConfig/workerGroupSpecs/-",
		"{groupName: more, replicas: 1, minReplicas: 1, template: {spec: {containers: [{name: main}]}}}")))
	r.isManaged(grown, "growing", "vision")
	require.Equal(r, templatesOf(m), templatesOf(grown)[:3])
	r.quiet(r.remove(m))
}

func earlierWorkload(r *admissionRig, m *manifest) {
	scaled := r.quiet(r.patch(m, "spec: {replicas: 2}"))
	require.Equal(r, templatesOf(m), templatesOf(scaled))
	require.Empty(r, scaled.GetLabels())
	r.isManaged(r.quiet(r.patch(m, setting(m, "WORKER/spec/containers/0/image", "newer"))), m.GetName(), "")
}
