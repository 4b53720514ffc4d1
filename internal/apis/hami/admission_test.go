package hami_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestReservations(t *testing.T) {
	vendors := hami.DefaultVendors()
	pattern := regexp.MustCompile(vendors.ReservationPattern())
	for name, reserves := range map[corev1.ResourceName]bool{
		"nvidia.com/gpu": true, "nvidia.com/gpumem": true, percentage: true, "nvidia.com/gpucores": true,
		"nvidia.com/mig-1g.10gb": true, "nvidia.com/mig-1g.10gb.me": true, "nvidia.com/gpu.shared": true,
		"amd.com/gpu": true, "amd.com/gpumem": true, "amd.com/cpx_nps4": true, "amd.com/spx_nps1": true,
		"hygon.com/dcunum": true, "hygon.com/dcucores": true,
		"cpu": false, "nvidia.com/priority": false, "nvidia.com/gpus": false, "nvidiaxcom/gpu": false, "amd.com/nic": false, "": false,
	} {
		require.Equal(t, reserves, pattern.MatchString(string(name)), name)
		want := testkit.Want{name: "1"}
		inLimits, inRequests, inInit := testkit.Pod("p", testkit.Want{}, want), testkit.Pod("p", want), testkit.Pod("p", testkit.Want{})
		inLimits.Spec.Containers[1].Resources.Requests, inRequests.Spec.Containers[0].Resources.Limits = nil, nil
		inInit.Spec.InitContainers = []corev1.Container{want.Container("init")}
		for _, pod := range []*corev1.Pod{inLimits, inRequests, inInit} {
			require.Equal(t, reserves, vendors.Reserves(pod), name)
		}
		require.False(t, vendors.Reserves(testkit.Pod("p", testkit.Want{name: "0"})), name)
	}
}

func TestTheWebhooksKeysInTheDeviceConfiguration(t *testing.T) {
	read := func(text string) (hami.Vendors, error) {
		path := filepath.Join(t.TempDir(), "device-config.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return hami.DefaultVendors().WithConfigFile(path)
	}
	// HAMi's chart leaves the class empty.
	vendors, err := read("nvidia:\n  defaultGPUNum: 0\n  overwriteEnv: false\n  gpuCorePolicy: default\n  runtimeClassName: \"\"\n")
	require.NoError(t, err)
	nvidia := vendors.Find("NVIDIA")
	require.Equal(t, hami.Admission{Parts: nvidia.Parts}, nvidia.Admission)
	for text, cause := range map[string]string{
		"nvidia: {gpuCorePolicy: Always}":   "write default, force or disable",
		"nvidia: {runtimeClassName: a b}":   "write the name of a RuntimeClass",
		"nvidia: {defaultGPUNum: -1}":       "defaultGPUNum",
		"nvidia: {overwriteEnv: sometimes}": "overwriteEnv",
	} {
		_, err := read(text)
		require.ErrorContains(t, err, cause)
	}
}
