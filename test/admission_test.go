package test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	admissionProfile = `
nodes:
  - {name: a100, card: A100, cards: 8, cpu: 64, memory: 512Gi}
  - {name: mi210, card: MI210, cards: 8, cpu: 64, memory: 512Gi}
  - {name: k100, card: K100_AI, cards: 2, cpu: 64, memory: 512Gi}`
	aliases    = "--scheduler-alias=hami-scheduler,koord-scheduler"
	secretName = "webhooks"
	ownSecret  = "--cert-secret=kube-system/" + secretName
)

func TestAdmission(t *testing.T) {
	r := startAdmissionRig(t, "--profile", write(t, "p.yaml", admissionProfile), aliases)
	r.installKubeRay()
	r.namespace("left-alone", map[string]string{hami.WebhookLabel: hami.WebhookIgnore})
	r.namespace("bound", nil)
	r.namespace("monitoring", nil)
	r.quota(ElasticQuota("vision", "inlay.dev/gpu-milli=1000", "inlay.dev/gpu-milli=6000 cpu=32"))
	r.quota(ElasticQuota("speech", "", "inlay.dev/gpu-milli=8000 cpu=8", `namespaces: ["bound"]`))
	r.quota(ElasticQuota("org", "", "inlay.dev/gpu-milli=2000", "is-parent=true"))
	r.quota(ElasticQuota("lab", "", "inlay.dev/gpu-milli=8000", "parent=org"))

	r.scenario("by default", func(r *admissionRig) {
		kill := r.startManager(r.TempDir(), ownSecret, aliases, "--system-namespaces=monitoring")
		r.scenario("pods get HAMi's defaults", podDefaults)
		r.scenario("pods are refused as by HAMi", podRefusals)
		r.scenario("containers see only the NVIDIA cards in their limits", visibleDevices)
		r.scenario("pods with claims for cards go to Inlay", podsWithClaims)
		r.scenario("pods that name an alias run", aliasedPods)
		r.scenario("a ResourceQuota refuses what it has no room for", resourceQuotaAtAdmission)
		r.scenario("a malformed review gets an error", malformedReviews)
		r.scenario("a renewed certificate interrupts nothing", certificateRenewal)
		r.scenario("a Job's quota moves only while it rests", movingJobs)
		r.scenario("run times are handed to pods, and checked", statedRunTimes)
		r.scenario("a managed Deployment's pods run in its quota", managedDeployment)
		for _, kind := range workloadKinds {
			r.scenario(kind, func(r *admissionRig) {
				optingIn(r, kind)
				dryRunAndGeneratedNames(r, kind)
				workloadRefusals(r, kind)
				workloadWarnings(r, kind)
				deleting(r, kind)
			})
		}
		r.scenario("a Job that opts in runs as a group", groupedJobs)
		r.scenario("Ray's own rules hold", rayRules)
		r.scenario("a Job opts in to a group", jobGroups)
		r.scenario("a Ray cluster is a group", rayGroups)
		r.scenario("updates restart no pods without cause", updates)
		r.scenario("an outage", func(r *admissionRig) { outage(r, kill) })
	})

	r.scenario("taking everything over", func(r *admissionRig) {
		earlier := r.create(within("monitoring", workloadOf("Deployment", "earlier", GPU(1, 1000, 10))))
		config := write(t, "device-config.yaml", "nvidia: {runtimeClassName: nvidia, gpuCorePolicy: force, overwriteEnv: true, defaultGPUNum: 2}\n"+
			"inlay: {vendors: {name: ACME, resourceCountName: acme.example/xpu}}")
		r.create(parse("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}"))
		dir := r.TempDir()
		issueCertificate(r, dir)
		kill := r.startManager(dir, "--enforce-gpu-workloads", "--take-over-quota-pods", "--pod-failure-policy=Fail",
			"--nvidia-runtime-class=nvidia", "--device-config-file", config)
		r.scenario("Kaiwo's worked cases", enforcedWorkloads)
		r.scenario("an earlier workload waits for its next change", func(r *admissionRig) { earlierWorkload(r, earlier) })
		r.scenario("no pod slips past its quota", quotaPods)
		r.scenario("the device configuration applies", configuredPods)
		r.scenario("only Inlay's pods with NVIDIA cards get the runtime class", runtimeClass)
		r.scenario("another issuer's certificate is followed", func(r *admissionRig) { certificateReplacement(r, dir) })
		kill()
		require.ErrorContains(r, r.try(podOf("p", GPU(1, 0, -1))).err, `failed calling webhook "pod.inlay.dev"`)
		r.quiet(r.try(within("bound", podOf("p", Want{}.CPU(1000)))))
		r.quiet(r.try(within("kube-system", podOf("p", GPU(1, 0, -1)))))
	})

	r.scenario("a lost Secret is made again", lostSecret)
	r.scenario("each family can be left out", families)
	r.scenario("bad flags are named", badAdmissionFlags)
}
