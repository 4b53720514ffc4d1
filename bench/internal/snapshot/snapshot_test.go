package snapshot

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const allocatedKey = "hami.io/vgpu-devices-allocated"

func take(t *testing.T, extra ...string) *Snapshot {
	t.Helper()
	const secret = "hunter2"
	client, create := memapi.New(), metav1.CreateOptions{}
	node := Registered("n", "NVIDIA", `[{"id":"c0","count":10,"devmem":16000,"devcore":100,"health":true,"custominfo":"hunter2"},{"id":"c1","count":10,"devmem":16000,"devcore":100,"health":true}]`)
	node.Annotations["example.com/token"], node.Spec.ProviderID = secret, secret
	node.Status.Images = []corev1.ContainerImage{{Names: []string{secret}}}
	_, err := client.CoreV1().Nodes().Create(t.Context(), node, create)
	require.NoError(t, err)

	running, daemon, done := Pod("running", GPU(1, 4000, 50)), Pod("daemon", Want{}), Pod("done", Want{})
	running.Annotations = map[string]string{allocatedKey: "c0,NVIDIA,4000,50:;", corev1.LastAppliedConfigAnnotation: secret, "example.com/tier": "gold"}
	c := &running.Spec.Containers[0]
	c.Image, c.Command, c.Args, c.WorkingDir, c.Env = secret, []string{secret}, []string{secret}, secret, []corev1.EnvVar{{Name: "A", Value: secret}}
	c.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret}}}}
	c.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{secret}}}}
	c.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: c.LivenessProbe.Exec}}
	running.Spec.InitContainers = []corev1.Container{{Name: "init", Command: []string{secret}, Env: c.Env}}
	running.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon(*c)}}
	running.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: secret}}
	running.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: secret}}
	running.Spec.ServiceAccountName, running.Status.Message = secret, secret
	running.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: secret}}}}
	running.Spec.Priority, running.Spec.PriorityClassName = new(int32(7)), "deleted"
	daemon.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: secret, Controller: new(true)}}
	done.Status.Phase = corev1.PodSucceeded
	running.Spec.NodeName, daemon.Spec.NodeName, done.Spec.NodeName = "n", "n", "n"
	for _, pod := range []*corev1.Pod{running, daemon, done, PodOfQuota("team", "waiting", GPU(4, 0, -1))} {
		_, err := client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, create)
		require.NoError(t, err)
	}
	quota := ElasticQuota("team", "", "cpu=4", "parent=dept", `namespaces: ["ml"]`, "note: "+secret)
	_, err = (&workload.Workload{Quotas: []*elasticquota.ElasticQuota{quota}}).CreateQuotas(t.Context(), client.Dynamic(), func() {})
	require.NoError(t, err)

	applied := metav1.ObjectMeta{Name: "other", Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: secret}}
	_, err = client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: applied}, create)
	require.NoError(t, err)
	_, err = client.SchedulingV1().PriorityClasses().Create(t.Context(), &schedulingv1.PriorityClass{ObjectMeta: applied, Description: secret}, create)
	require.NoError(t, err)
	_, err = client.CoreV1().ResourceQuotas("other").Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: applied}, create)
	require.NoError(t, err)

	s, err := Take(t.Context(), client, client.Dynamic(), extra)
	require.NoError(t, err)
	return s
}

func text(t *testing.T, s *Snapshot) string {
	t.Helper()
	var out bytes.Buffer
	require.NoError(t, s.Write(&out))
	return out.String()
}

func TestOnlyWhatIsListedIsSaved(t *testing.T) {
	saved := text(t, take(t))
	require.NotContains(t, saved, "hunter2")
	require.NotContains(t, saved, "gold")
	require.Contains(t, text(t, take(t, "example.com/tier")), "gold")
	_, err := Take(t.Context(), nil, nil, []string{corev1.LastAppliedConfigAnnotation})
	require.ErrorContains(t, err, "is never saved")

	s, err := load(t, "\ufeff"+strings.ReplaceAll(saved, "\n", "\r\n"))
	require.NoError(t, err)
	require.Equal(t, saved, text(t, s))
	tally := s.Tally()
	require.Equal(t, Use{Running: 2, Waiting: 1, CardsAllocated: 0.5}, tally.Use, "the larger of a quarter of the memory and half the cores")
	require.Equal(t, [2]int{2, 1}, [2]int{tally.Cards, tally.IdleCards})
	require.Len(t, s.Notes, 1)
	require.Contains(t, s.Notes[0], "volume claims")
}

func TestAPodKeepsItsSizeWithoutItsOverhead(t *testing.T) {
	asks := func(amounts string) corev1.ResourceRequirements {
		return corev1.ResourceRequirements{Requests: Amounts(amounts)}
	}
	sidecar := corev1.Container{Resources: asks("cpu=2"), RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}
	for name, c := range map[string]struct {
		spec      corev1.PodSpec
		wantMilli int64
	}{
		"a larger init container":   {corev1.PodSpec{InitContainers: []corev1.Container{{Resources: asks("cpu=4")}}}, 4500},
		"a sidecar":                 {corev1.PodSpec{InitContainers: []corev1.Container{sidecar}}, 3500},
		"CPU for the whole pod":     {corev1.PodSpec{Resources: new(asks("cpu=2"))}, 2500},
		"only memory for the whole": {corev1.PodSpec{Resources: new(asks("memory=1Gi"))}, 1500},
	} {
		c.spec.Containers, c.spec.Overhead = []corev1.Container{{Resources: asks("cpu=1")}}, Amounts("cpu=500m")
		pod := admissible(&corev1.Pod{Spec: c.spec})
		requested := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		require.Empty(t, pod.Spec.Overhead, name)
		require.Equal(t, c.wantMilli, requested.Cpu().MilliValue(), name)
	}
}

func TestAReplacedQuotaHasAWeightForEachResource(t *testing.T) {
	old := ElasticQuota("team", "", "cpu=4 memory=1Gi", `shared-weight: {"cpu":"3","memory":"1Gi"}`)
	q := overrideQuota(old, ElasticQuota("team", "", "cpu=8 inlay.dev/gpu-milli=2500"))
	require.JSONEq(t, `{"cpu":"3","inlay.dev/gpu-milli":"2500"}`, q.Annotations[elasticquota.WeightKey])
}

func TestAReplacedQuotaLendsIfTheProfileSaysSo(t *testing.T) {
	for key, want := range map[string]bool{"lends: true": true, "": false} {
		file := filepath.Join(t.TempDir(), "p.yaml")
		require.NoError(t, os.WriteFile(file, []byte("quotas: {name: team, max: {cpu: 4}, "+key+"}"), 0o600))
		profile, err := workload.LoadProfile(file)
		require.NoError(t, err)
		require.Equal(t, want, overrideQuota(ElasticQuota("team", "", "cpu=4", "allow-lent-resource=false"), profile.Quotas[0]).Lends(), key)
	}
}

func TestAProfileAddsAndOverrides(t *testing.T) {
	nodesOf := func(s *Snapshot) map[string]string {
		nodes := map[string]string{}
		for _, pod := range s.Pods {
			nodes[pod.Name] = pod.Spec.NodeName + pod.Annotations[allocatedKey]
		}
		return nodes
	}
	saved := take(t)
	before := text(t, saved)
	kept, err := saved.With(t.Context(), &workload.Workload{
		Nodes: []simnode.Spec{{Name: "new"}}, Pods: []workload.Pod{{Name: "running"}}, Quotas: []*elasticquota.ElasticQuota{ElasticQuota("team", "", "cpu=8")},
	}, "inlay", false)
	require.NoError(t, err)
	require.Len(t, kept.Nodes, 2)
	require.Equal(t, map[string]string{"running": "nc0,NVIDIA,4000,50:;", "daemon": "n", "waiting": "", "running-added": ""}, nodesOf(kept))
	require.Len(t, kept.Quotas, 1)
	q := kept.Quotas[0]
	require.Equal(t, []string{"8", "dept", "ml"}, append([]string{q.Spec.Max.Cpu().String(), q.Parent()}, q.Namespaces()...))
	require.Len(t, kept.PriorityClasses, 2, "one stands in for the class that was deleted")
	require.EqualValues(t, 7, kept.PriorityClasses[1].Value)

	again, err := saved.With(t.Context(), &workload.Workload{}, "inlay", true)
	require.NoError(t, err)
	replaced, err := saved.With(t.Context(), &workload.Workload{Nodes: []simnode.Spec{{Name: "n"}}}, "inlay", false)
	require.NoError(t, err)
	for _, s := range []*Snapshot{again, replaced} {
		require.Len(t, s.Nodes, 1)
		require.Equal(t, map[string]string{"running": "", "daemon": "n", "waiting": ""}, nodesOf(s))
	}
	require.Equal(t, before, text(t, saved))

	evicted := saved.Compare(kept, &Snapshot{})
	require.Equal(t, []string{"default/daemon", "default/running"}, evicted.Displaced)
	require.Equal(t, Use{Waiting: 4}, evicted.After.Use)
}
