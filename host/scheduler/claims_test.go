package scheduler

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
)

func TestAStartThatIsAbortedLeavesNoVolumePinnedAndNoNomination(t *testing.T) {
	r := eightRealCards(t)
	_, err := r.client.StorageV1().StorageClasses().Create(t.Context(), &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "late"}, Provisioner: "example.com/disk", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	claims := r.client.CoreV1().PersistentVolumeClaims("default")
	pods := gang("g", 2, func(pod *corev1.Pod) {
		_, err := claims.Create(t.Context(), &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name, ResourceVersion: "1"}, Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("late")},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name},
		}}}
	})
	pinned := func() (n int) {
		list, err := claims.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		for _, claim := range list.Items {
			if claim.Annotations[volume.AnnSelectedNode] != "" {
				n++
			}
		}
		return n
	}
	r.start().create(pods...)
	r.eventually("both wait for their volumes", func() bool { return pinned() == 2 })
	r.remove("g-1")
	r.eventually("nothing is held", func() bool { return pinned()+r.held() == 0 })
	r.awaitReason("g", "waits until it has 2 pods")
	require.Empty(t, r.pod("g-0").Status.NominatedNodeName)
}

func TestMembersSeeTheDevicesThatEarlierOnesTook(t *testing.T) {
	r := eightRealCards(t)
	r.client.ServeDRA()
	api := r.client.ResourceV1()
	_, err := api.DeviceClasses().Create(t.Context(), &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "nic"}}, metav1.CreateOptions{})
	for _, node := range []string{"m", "n"} {
		_, sliceErr := api.ResourceSlices().Create(t.Context(), &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: resourcev1.ResourceSliceSpec{
			Driver: "example.com", NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1}, Devices: []resourcev1.Device{{Name: "nic"}},
		}}, metav1.CreateOptions{})
		err = errors.Join(err, sliceErr)
	}
	require.NoError(t, err)
	withNIC := func(pod *corev1.Pod) {
		_, err := api.ResourceClaims("default").Create(t.Context(), &resourcev1.ResourceClaim{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
			Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{
				Name: "nic", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "nic", AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: 1},
			}}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "nic", ResourceClaimName: &pod.Name}}
	}
	three, two := gang("three", 3, withNIC), gang("two", 2, withNIC)
	r.start().create(three...)
	r.awaitReason("three", "there is room for 2")
	r.create(two...)
	require.NotEqual(t, r.bound("two-0").Spec.NodeName, r.bound("two-1").Spec.NodeName)
}
