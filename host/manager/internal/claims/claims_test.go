package claims

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

func TestAClaimsVendorsFollowFromItsClassAndSelectors(t *testing.T) {
	class := func(name, expression string) *resourcev1.DeviceClass {
		selectors := []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
		return &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.DeviceClassSpec{Selectors: selectors}}
	}
	mapped := class("mapped", "true")
	mapped.Spec.ExtendedResourceName = new("hygon.com/dcunum")
	for _, test := range []struct {
		request string
		vendors []string
		unknown bool
	}{
		{"exactly: {deviceClassName: gpu.inlay.dev}", []string{"NVIDIA", "DCU", "AMD"}, false},
		{`exactly: {deviceClassName: gpu.inlay.dev, selectors: [{cel: {expression: "v == 'AMD'"}}]}`, []string{"AMD"}, false},
		{"exactly: {deviceClassName: fast}", []string{"NVIDIA"}, false},
		{"exactly: {deviceClassName: mapped}", []string{"DCU"}, false},
		{"exactly: {deviceClassName: nic}", nil, false},
		{"firstAvailable: [{deviceClassName: nic}, {deviceClassName: fast}]", []string{"NVIDIA"}, false},
		{"exactly: {deviceClassName: gpu.amd.com}", []string{"AMD"}, true},
		{"exactly: {deviceClassName: later}", nil, true},
	} {
		named := metav1.ObjectMeta{Namespace: "team", Name: "c"}
		claim, template := &resourcev1.ResourceClaim{ObjectMeta: named}, &resourcev1.ResourceClaimTemplate{ObjectMeta: named}
		require.NoError(t, yaml.UnmarshalStrict([]byte("devices: {requests: [{"+test.request+"}]}"), &claim.Spec))
		template.Spec.Spec = claim.Spec
		finder := Finder{Vendors: hami.DefaultVendors(), Live: fake.NewClientBuilder().WithObjects(
			claim, template, mapped, class("gpu.inlay.dev", `device.driver == "gpu.inlay.dev"`),
			class("fast", `device.driver == 'gpu.nvidia.com'`), class("nic", `device.driver == "nic.example.com"`),
		).Build()}
		for _, entry := range []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &named.Name}, {Name: "gpu", ResourceClaimTemplateName: &named.Name}} {
			pod := &corev1.Pod{Spec: corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{entry}}}
			cards, err := finder.Of(t.Context(), "team", pod)
			require.NoError(t, err)
			var words []string
			for _, vendor := range finder.Vendors {
				require.False(t, cards.Has(&corev1.Container{}, vendor))
				if cards.Has(&corev1.Container{Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "gpu"}}}}, vendor) {
					words = append(words, vendor.Word)
				}
			}
			require.Equal(t, test.vendors, words, test.request)
			require.Equal(t, test.unknown, cards.Unknown, test.request)

			cards, err = finder.Of(t.Context(), "another", pod)
			require.NoError(t, err)
			require.True(t, cards.Unknown && !cards.Any())
		}
	}
}
