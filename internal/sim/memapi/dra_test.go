package memapi

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	typedresource "k8s.io/client-go/kubernetes/typed/resource/v1"
)

var oneDevice = resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{
	Requests: []resourcev1.DeviceRequest{{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "gpu"}}},
}}

type claimRig struct {
	*Client
	t      *testing.T
	claims typedresource.ResourceClaimInterface
}

func newClaimRig(t *testing.T) claimRig {
	client := New()
	return claimRig{client, t, client.ResourceV1().ResourceClaims("ns")}
}

func (r claimRig) createPod(name string, claims ...corev1.PodResourceClaim) *corev1.Pod {
	pod, err := r.CoreV1().Pods("ns").Create(r.t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{ResourceClaims: claims}}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return pod
}

func (r claimRig) createClaim(meta metav1.ObjectMeta) *claim {
	created, err := r.claims.Create(r.t.Context(), &claim{ObjectMeta: meta, Spec: oneDevice}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return created
}

func (r claimRig) allocate(name string, finalizers []string, pods ...*corev1.Pod) *claim {
	c := r.dra.claims.peek("ns", name).DeepCopy()
	c.Finalizers = finalizers
	c, err := r.claims.Update(r.t.Context(), c, metav1.UpdateOptions{})
	require.NoError(r.t, err)
	c.Status.Allocation = &resourcev1.AllocationResult{}
	for _, pod := range pods {
		c.Status.ReservedFor = append(c.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	}
	c, err = r.claims.UpdateStatus(r.t.Context(), c, metav1.UpdateOptions{})
	require.NoError(r.t, err)
	return c
}

func (r claimRig) deletePod(name string) {
	require.NoError(r.t, r.CoreV1().Pods("ns").Delete(r.t.Context(), name, metav1.DeleteOptions{}))
}

func (r claimRig) patchStatus(pod, status string) {
	_, err := r.CoreV1().Pods("ns").Patch(r.t.Context(), pod, types.StrategicMergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
	require.NoError(r.t, err)
}

var protected = []string{resourcev1.Finalizer}

func TestAPodGetsClaimsFromItsTemplateAndTheyEndWithIt(t *testing.T) {
	r, followed := newClaimRig(t), map[string]bool{}
	r.Follow(t.Context(), resourcev1.SchemeGroupVersion.WithResource("resourceclaims"), func(o runtime.Object, deleted bool) { followed[o.(*claim).Name] = deleted })
	r.createPod("p", corev1.PodResourceClaim{Name: "a", ResourceClaimTemplateName: new("t")}, corev1.PodResourceClaim{Name: "b", ResourceClaimTemplateName: new("t")})
	require.Empty(t, followed)
	_, err := r.ResourceV1().ResourceClaimTemplates("ns").Create(t.Context(),
		&template{ObjectMeta: metav1.ObjectMeta{Name: "t"}, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: oneDevice}}, metav1.CreateOptions{})
	require.NoError(t, err)

	pod := r.pods.peek("ns", "p")
	require.Len(t, pod.Status.ResourceClaimStatuses, 2)
	a, b := *pod.Status.ResourceClaimStatuses[0].ResourceClaimName, *pod.Status.ResourceClaimStatuses[1].ResourceClaimName
	allocated := r.allocate(a, protected, pod)
	require.True(t, metav1.IsControlledBy(allocated, pod))
	require.EqualValues(t, 1, allocated.Spec.Devices.Requests[0].Exactly.Count)
	require.Equal(t, map[string]bool{a: false, b: false}, followed)
	r.patchStatus("p", `{"phase":"Succeeded"}`)
	require.Equal(t, map[string]bool{a: true, b: true}, followed)
}

func TestASharedClaimIsClearedAfterItsLastPodHoweverLate(t *testing.T) {
	r, shared := newClaimRig(t), corev1.PodResourceClaim{Name: "gpu", ResourceClaimName: new("c")}
	r.createClaim(metav1.ObjectMeta{Name: "c"})
	r.allocate("c", protected, r.createPod("a", shared), r.createPod("b", shared))
	r.deletePod("a")
	require.Len(t, r.dra.claims.peek("ns", "c").Status.ReservedFor, 1)

	var late func()
	r.AroundRelease = func(_ *claim, release func()) { late = release }
	r.deletePod("b")
	require.NotNil(t, r.dra.claims.peek("ns", "c").Status.Allocation)
	late()
	require.Zero(t, r.dra.claims.peek("ns", "c").Status)
	require.Empty(t, r.dra.claims.peek("ns", "c").Finalizers)
}

func TestAnAllocationStaysWithoutTheFinalizerOrAPod(t *testing.T) {
	r := newClaimRig(t)
	r.createClaim(metav1.ObjectMeta{Name: "bare"})
	r.createClaim(metav1.ObjectMeta{Name: "idle"})
	r.allocate("bare", nil, r.createPod("p", corev1.PodResourceClaim{Name: "gpu", ResourceClaimName: new("bare")}))
	r.allocate("idle", protected)
	r.deletePod("p")
	require.Empty(t, r.dra.claims.peek("ns", "bare").Status.ReservedFor)
	require.NotNil(t, r.dra.claims.peek("ns", "bare").Status.Allocation)
	require.NotNil(t, r.dra.claims.peek("ns", "idle").Status.Allocation)
	require.NoError(t, r.claims.Delete(t.Context(), "idle", metav1.DeleteOptions{}))
	require.Nil(t, r.dra.claims.peek("ns", "idle"))
}

func TestAClaimThatASchedulerMadeGoesWithItsPod(t *testing.T) {
	r := newClaimRig(t)
	pod := r.createPod("p")
	meta := metav1.ObjectMeta{GenerateName: "p-", OwnerReferences: []metav1.OwnerReference{{Kind: "Pod", Name: "p", UID: pod.UID, Controller: new(true)}}}
	named, forgotten := r.createClaim(meta), r.createClaim(meta)
	r.allocate(named.Name, protected, pod)
	r.patchStatus("p", `{"extendedResourceClaimStatus":{"resourceClaimName":"`+named.Name+`"}}`)
	r.patchStatus("p", `{"phase":"Failed"}`)
	require.Nil(t, r.dra.claims.peek("ns", named.Name))
	require.NotNil(t, r.dra.claims.peek("ns", forgotten.Name))
	r.deletePod("p")
	require.Nil(t, r.dra.claims.peek("ns", forgotten.Name))
}

func TestClaimWritesAreRefusedAsTheAPIServerWould(t *testing.T) {
	r, ctx := newClaimRig(t), t.Context()
	stale := r.createClaim(metav1.ObjectMeta{Name: "c"})
	patch := func(text string, subresources ...string) (*claim, error) {
		return r.claims.Patch(ctx, "c", types.MergePatchType, []byte(text), metav1.PatchOptions{}, subresources...)
	}
	_, err := patch(`{"status":{"reservedFor":[{"resource":"pods","name":"p","uid":"u"}]}}`, "status")
	require.True(t, apierrors.IsInvalid(err), err)
	got, err := patch(`{"metadata":{"finalizers":["x"]},"status":{"allocation":{}}}`, "status")
	require.NoError(t, err)
	require.Empty(t, got.Finalizers, "a status write cannot add one")
	_, err = r.claims.UpdateStatus(ctx, stale, metav1.UpdateOptions{})
	require.True(t, apierrors.IsConflict(err), err)
	_, err = patch(`{"metadata":{"uid":"other"}}`)
	require.Error(t, err)
	_, err = patch(`{"status":{"allocation":{"devices":{"results":[{"device":"g0"}]}}}}`, "status")
	require.True(t, apierrors.IsInvalid(err), err)

	lost := errors.New("the answer was lost")
	r.AroundClaimWrite = func(w Write, apply func() error) error {
		require.Equal(t, Write{Verb: "patch", Namespace: "ns", Name: "c"}, w)
		return errors.Join(apply(), lost)
	}
	_, err = patch(`{"metadata":{"finalizers":["x"]}}`)
	require.ErrorIs(t, err, lost)
	r.AroundClaimWrite = nil
	require.NoError(t, r.claims.Delete(ctx, "c", metav1.DeleteOptions{}))
	require.NotNil(t, r.dra.claims.peek("ns", "c").DeletionTimestamp)
	_, err = patch(`{"metadata":{"finalizers":null}}`)
	require.NoError(t, err)
	require.Nil(t, r.dra.claims.peek("ns", "c"))
}
