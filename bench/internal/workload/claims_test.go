package workload

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
)

func TestAProfileInDRAsTerms(t *testing.T) {
	w, err := parseProfile("p", []byte(`
nodes: [{name: new, card: T4, cards: 2, slots: 3, interface: DRA}, {name: old, card: T4, interface: device-plugin}]
pods:
  - {name: share, count: 2, vendor: nvidia, cardMemoryMiB: 4096, models: T4, claims: true}
  - {name: whole, vendor: nvidia, cards: 2, claims: true}
  - {name: hami, vendor: nvidia}`))
	require.NoError(t, err)
	ctx, client := t.Context(), memapi.New()
	w = w.WholeCards()
	nodes, err := w.CreateNodes(ctx, client, func() {})
	require.NoError(t, err)
	require.NotContains(t, nodes[0].Status.Allocatable, w.Pods[0].Vendor.Count)
	require.NotContains(t, nodes[0].Annotations, w.Pods[0].Vendor.RegisterKey)
	published, err := w.CreateDRA(ctx, client)
	require.NoError(t, err)
	require.Len(t, published, 1)
	require.Len(t, published[0].Spec.Devices, 2)
	require.Equal(t, 0, new(published[0].Spec.Devices[0].Capacity["slots"].Value).CmpInt64(3), "kube-scheduler gets the same slices")

	require.NoError(t, w.CreatePods(ctx, client, "s", func() {}))
	require.NoError(t, w.AwaitClaims(ctx, client))
	claims, err := client.ResourceV1().ResourceClaims("").List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	requests := map[string]int{}
	for _, claim := range claims.Items {
		text, err := json.Marshal(claim.Spec.Devices.Requests[0].Exactly)
		require.NoError(t, err)
		requests[string(text)]++
	}
	const class, selector = `{"deviceClassName":"nvidia.gpu.inlay.dev",`, `device.attributes[\"gpu.inlay.dev\"].productName.lowerAscii().contains(\"t4\")`
	require.Equal(t, map[string]int{
		class + `"allocationMode":"ExactCount","count":2,"capacity":{"requests":{"cores":"100"}}}`:                                                          1,
		class + `"selectors":[{"cel":{"expression":"` + selector + `"}}],"allocationMode":"ExactCount","count":1,"capacity":{"requests":{"memory":"4Gi"}}}`: 2,
	}, requests)
	for _, pod := range w.Pods {
		require.Equal(t, pod.Claim, len(pod.Object("s").Spec.Containers[0].Resources.Limits) == 0)
	}
}

func TestMistakesWithClaimsAreNamed(t *testing.T) {
	for profile, want := range map[string]string{
		"nodes: {card: T4, interface: cdi}": `interface is "cdi"; write device-plugin or dra`,
		"pods: {claims: true}":              "name no vendor",
	} {
		_, err := parseProfile("p", []byte(profile))
		require.ErrorContains(t, err, want)
	}
	for profile, want := range map[string][]string{
		"{nodes: {card: T4}, pods: {vendor: nvidia, claims: true}}": {"1 of 1 pods can never start: they have claims, but no node with such cards has interface: dra"},

		"{nodes: {card: T4, interface: dra}, pods: [{vendor: nvidia, claims: true}, {vendor: nvidia}]}": nil,
	} {
		w, err := parseProfile("p", []byte(profile))
		require.NoError(t, err)
		notes, err := w.Misfits(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, notes)
	}
}
