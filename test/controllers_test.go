package test

import (
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

func TestOtherProjectsControllers(t *testing.T) {
	if os.Getenv("INLAY_CONTROLLERS") == "" {
		t.Skip("run `make test-controllers`")
	}
	log.SetLogger(logr.Discard())
	s := startSim(t, "--profile", write(t, "p.yaml", "nodes: {name: gpu, count: 8, card: H100, cards: 8}\nquotas: [{name: vision, max: {inlay.dev/gpu-milli: 64000}}]"))
	for i := range 8 {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{"rack":"%d"}}}`, i/4)
		must(s.CoreV1().Nodes().Patch(t.Context(), fmt.Sprint("gpu-", i), types.MergePatchType, patch, metav1.PatchOptions{}))
	}
	// Like Volcano's own, this has no subresource for the status. The scheduler finds it while the others run.
	volcano := controllerRig{s, t}
	volcano.create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: podgroups.scheduling.volcano.sh}, spec: {
		group: scheduling.volcano.sh, scope: Namespaced, names: {kind: PodGroup, plural: podgroups},
		versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	group := volcano.create("{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: g, namespace: default}, spec: {minMember: 2}}")
	for _, test := range []struct {
		project
		run func(controllerRig)
	}{
		{project{"jobset", "config/components", "apiVersion: config.jobset.x-k8s.io/v1alpha1\ninternalCertManagement: {enable: false}", nil}, jobSets},
		{project{"lws", "config", "apiVersion: config.lws.x-k8s.io/v1alpha1\ninternalCertManagement: {enable: false}", nil}, leaderWorkerSets},
		{project{"kueue", "config/components", "apiVersion: config.kueue.x-k8s.io/v1beta2\nnamespace: default\nintegrations: {frameworks: [batch/job]}",
			[]string{"--feature-gates=VisibilityOnDemand=false"}}, jobsUnderKueue},
	} {
		passed := t.Run(test.name, func(t *testing.T) {
			own := *s
			own.t = t
			r := controllerRig{&own, t}
			if test.name == "kueue" {
				r.create("{apiVersion: v1, kind: Secret, metadata: {name: kueue-webhook-server-cert, namespace: default}}")
			}
			r.start(test.project)
			test.run(r)
		})
		require.True(t, passed, "what it has left would fail the rest")
	}
	s.eventually("Volcano's PodGroup is let in", func() bool {
		phase, _, _ := unstructured.NestedString(must(volcano.objects(group).Get(t.Context(), "g", metav1.GetOptions{})).Object, "status", "phase")
		return phase == "Inqueue"
	})
}

func jobSets(r controllerRig) {
	jobSet := func(namespace, dependsOn string) *manifest {
		return r.create(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: train, namespace: ` + namespace + `}, spec: {replicatedJobs: [
			{name: driver, template: {spec: {template: POD}}},
			{name: workers, replicas: 2, ` + dependsOn + ` template: {spec: {parallelism: 3, completions: 3, template: POD}}}]}}`)
	}
	freeNodes, set := r.inNamespace("at-once"), jobSet("at-once", "")
	const reason = "group at-once/train needs 7 pods at once, and there is room for 5"
	r.awaitRefusal("at-once", 7, reason, 0)
	require.Contains(r, r.explain("at-once", "jobset/train"), reason)
	freeNodes()
	r.awaitRunning("at-once", 7)
	r.end(set)

	freeNodes, set = r.inNamespace("in-order"), jobSet("in-order", "dependsOn: [{name: driver, status: Ready}],")
	r.awaitRefusal("in-order", 6, "group in-order/train-workers needs 6 pods at once, and there is room for 4", 1)
	freeNodes()
	r.awaitRunning("in-order", 7)
	r.end(set)

	// Its webhook refuses a Job's other pods until the first has a node.
	set = r.create(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: train, namespace: at-once,
		annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}, spec: {replicatedJobs: [
		{name: workers, replicas: 2, template: {spec: {parallelism: 2, completions: 2, template: POD}}}]}}`)
	r.awaitRunning("at-once", 4)
	r.end(set)
}

func leaderWorkerSets(r controllerRig) {
	leaderWorkerSet := func(namespace, replicas, size, policy string) *manifest {
		return r.create(`{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: serve, namespace: ` + namespace + `}, spec: {
			replicas: ` + replicas + `, startupPolicy: ` + policy + `, leaderWorkerTemplate: {size: ` + size + `, leaderTemplate: POD, workerTemplate: POD}}}`)
	}
	freeNodes, set := r.inNamespace("one"), leaderWorkerSet("one", "1", "8", "LeaderCreated")
	const reason = "group one/serve-0 needs 8 pods at once, and there is room for 5"
	r.awaitRefusal("one", 8, reason, 0)
	require.Contains(r, r.explain("one", "lws/serve"), reason)
	freeNodes()
	r.awaitRunning("one", 8)
	r.end(set)

	freeNodes, set = r.inNamespace("two"), leaderWorkerSet("two", "2", "4", "LeaderCreated")
	r.awaitRefusal("two", 4, "needs 4 pods at once, and there is room for 1", 4)
	freeNodes()
	r.awaitRunning("two", 8)
	r.end(set)

	freeNodes, set = r.inNamespace("leader-first"), leaderWorkerSet("leader-first", "1", "8", "LeaderReady")
	r.awaitRefusal("leader-first", 7, "needs 7 pods at once, and there is room for 4", 1)
	freeNodes()
	r.awaitRunning("leader-first", 8)
	r.end(set)

	// Its workers are made once their leader has a node.
	set = r.create(`{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: apart, namespace: one,
		annotations: {leaderworkerset.sigs.k8s.io/exclusive-topology: rack}}, spec: {replicas: 2, leaderWorkerTemplate: {size: 4, workerTemplate: POD}}}`)
	r.awaitRunning("one", 8)
	r.end(set)
}

func jobsUnderKueue(r controllerRig) {
	const kueue = "apiVersion: kueue.x-k8s.io/v1beta2"
	freeNodes := r.inNamespace("team")
	r.create(`{` + kueue + `, kind: ResourceFlavor, metadata: {name: any}}`)
	r.create(`{` + kueue + `, kind: ClusterQueue, metadata: {name: all}, spec: {namespaceSelector: {}, resourceGroups: [
		{coveredResources: [nvidia.com/gpu], flavors: [{name: any, resources: [{name: nvidia.com/gpu, nominalQuota: 64}]}]}]}}`)
	r.create(`{apiVersion: batch/v1, kind: Job, metadata: {name: train, namespace: team, labels: {kueue.x-k8s.io/queue-name: vision}},
		spec: {parallelism: 8, completions: 8, template: POD}}`)
	require.Contains(r, r.explain("team", "job/train"), "job/train is suspended")

	r.create(`{` + kueue + `, kind: LocalQueue, metadata: {name: vision, namespace: team}, spec: {clusterQueue: all}}`)
	const reason = "group team/train needs 8 pods at once"
	r.awaitRefusal("team", 8, reason, 0)
	explained := r.explain("team", "job/train")
	require.Contains(r, explained, "of the pods of job/train, 8 wait, 0 have a node and 0 have ended")
	require.Contains(r, explained, "Quota vision refuses it: "+reason)
	freeNodes()
	r.awaitRunning("team", 8)
	require.Len(r, r.pods("team", "kueue.x-k8s.io/podset,"+elasticquota.NameLabel+"=vision", running), 8)
	events := must(r.CoreV1().Events("team").List(r.Context(), metav1.ListOptions{FieldSelector: "reason=DeclarationIgnored"}))
	require.Empty(r, events.Items)
}
