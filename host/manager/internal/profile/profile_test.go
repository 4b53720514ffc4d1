package profile

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

type fixture struct {
	client.Client
	t       *testing.T
	events  *events.FakeRecorder
	profile *elasticquota.ElasticQuotaProfile
}

// newFixture selects a node with two A10s and a cordoned one with one, and leaves a third out.
func newFixture(t *testing.T, ratio, keys string) *fixture {
	scheme := runtime.NewScheme()
	require.NoError(t, corev1.AddToScheme(scheme))
	require.NoError(t, resourcev1.AddToScheme(scheme))
	require.NoError(t, elasticquota.AddToScheme(scheme))
	ready, cordoned := Node("ready", "A10", 2), Node("cordoned", "A10", 1)
	ready.Labels["pool"], cordoned.Labels["pool"], cordoned.Spec.Unschedulable = "x", "x", true
	p := &elasticquota.ElasticQuotaProfile{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "x", Annotations: map[string]string{elasticquota.ResourceKeysKey: keys}},
		Spec: elasticquota.ProfileSpec{
			QuotaName: "top", ResourceRatio: ratio, NodeSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"pool": "x"}},
			QuotaLabels: map[string]string{elasticquota.IsParentLabel: "true", elasticquota.IsRootLabel: "false"},
		},
	}
	objects := fake.NewClientBuilder().WithScheme(scheme).WithObjects(ready, cordoned, Node("other", "A10", 8), p).Build()
	return &fixture{Client: objects, t: t, events: events.NewFakeRecorder(10), profile: p}
}

// reconciled returns nil if there is no quota.
func (f *fixture) reconciled() *elasticquota.ElasticQuota {
	r := &reconciler{cached: f, live: f, vendors: hami.DefaultVendors(), events: f.events}
	_, err := r.Reconcile(f.t.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(f.profile)})
	require.NoError(f.t, err)
	q := &elasticquota.ElasticQuota{}
	if f.Get(f.t.Context(), client.ObjectKey{Namespace: "default", Name: "top"}, q) != nil {
		return nil
	}
	return q
}

func requireAmounts(t *testing.T, want string, got corev1.ResourceList) {
	t.Helper()
	for name, amount := range Amounts(want) {
		has, listed := got[name]
		require.True(t, listed && amount.Equal(has), "%s is %s, not %s", name, &has, &amount)
	}
}

func TestAProfilesQuotaFollowsItsNodes(t *testing.T) {
	f := newFixture(t, "0.5", `["cpu", "inlay.dev/gpu-milli", "example.com/none"]`)
	q := f.reconciled()
	require.Equal(t, map[string]string{
		elasticquota.ProfileLabel: "x", elasticquota.IsParentLabel: "true", elasticquota.IsRootLabel: "true",
		elasticquota.TreeLabel: "7107792694793625761", // FNV-1a of "default/x"
	}, q.Labels)
	require.Len(t, q.Spec.Min, 3)
	requireAmounts(t, "cpu=128 inlay.dev/gpu-milli=1500 example.com/none=0", q.Spec.Min)
	requireAmounts(t, "cpu=4611686018427387 example.com/none=4611686018427387", q.Spec.Max)
	for key, want := range map[string]string{
		elasticquota.TotalKey:         "cpu=128 memory=1Ti inlay.dev/gpu-milli=1500 nvidia.com/gpucores=150",
		elasticquota.UnschedulableKey: "cpu=64 memory=512Gi inlay.dev/gpu-milli=500",
	} {
		written, err := q.Resources(key)
		require.NoError(t, err)
		requireAmounts(t, want, written)
	}
	require.Equal(t, q.ResourceVersion, f.reconciled().ResourceVersion, "nothing has changed, so nothing is written")

	require.NoError(t, f.Delete(t.Context(), Node("ready", "", 0)))
	requireAmounts(t, "cpu=64 inlay.dev/gpu-milli=500", f.reconciled().Spec.Min)
	require.NoError(t, f.Delete(t.Context(), f.profile))
	require.NotNil(t, f.reconciled(), "the quota outlives its profile")
	require.Empty(t, f.events.Events)
}

func TestAnImpossibleRatioMeansOne(t *testing.T) {
	for _, ratio := range []string{"0", "1.5", "90%", "0,9", "NaN"} {
		f := newFixture(t, ratio, "")
		requireAmounts(t, "cpu=256 memory=2Ti", f.reconciled().Spec.Min)
		require.Len(t, f.events.Events, 1)
		require.Contains(t, <-f.events.Events, `Warning BadResourceRatio resourceRatio is "`+ratio+`"`)
	}
}

func TestMalformedKeysMakeAnEventAndNoQuota(t *testing.T) {
	f := newFixture(t, "", "cpu,memory")
	require.Nil(t, f.reconciled())
	require.Len(t, f.events.Events, 1)
	require.Regexp(t, `^Warning CreateQuotaFailed quota top: .*resource-keys is "cpu,memory", which is not a JSON array`, <-f.events.Events)
}

func TestEachCardInASliceCountsOnce(t *testing.T) {
	f, sliced := newFixture(t, "", `["inlay.dev/gpu-milli", "nvidia.com/gpumem"]`), Node("sliced", "", 0)
	sliced.Labels["pool"] = "x"
	before := f.reconciled().Spec.Min["nvidia.com/gpumem"]
	// The node "ready" has a device plugin for the same two cards.
	for _, object := range []client.Object{sliced, AgentSlice("sliced", 4, 1000), AgentSlice("ready", 2, 1000), AgentSlice("other", 8, 1000)} {
		require.NoError(t, f.Create(t.Context(), object))
	}
	requireAmounts(t, fmt.Sprint("inlay.dev/gpu-milli=7000 nvidia.com/gpumem=", before.Value()+4000), f.reconciled().Spec.Min)
}
