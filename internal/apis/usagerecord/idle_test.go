package usagerecord

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestIdlePodsAreListedWithTheirTeams(t *testing.T) {
	now := time.Unix(2e9, 0).UTC()
	node := func(name string, age time.Duration, pods ...agentstatus.IdlePod) *corev1.Node {
		text, err := json.Marshal(agentstatus.Idle{Version: agentstatus.IdleVersion, Measured: now.Add(-age), Pods: pods})
		require.NoError(t, err)
		node := testkit.Node(name, "T4", 1)
		node.Annotations[agentstatus.IdleKey] = string(text)
		return node
	}
	idle := func(uid types.UID, hours time.Duration, milli int64) agentstatus.IdlePod {
		return agentstatus.IdlePod{UID: uid, Since: now.Add(-hours * time.Hour), Milli: milli}
	}
	pod := func(quota, name, node string) *corev1.Pod {
		pod := testkit.PodOfQuota(quota, name)
		pod.UID, pod.Spec.NodeName = types.UID(name), node
		return pod
	}
	newer := node("newer", 0)
	newer.Annotations[agentstatus.IdleKey] = `{"version":2}`
	scheme := runtime.NewScheme()
	require.NoError(t, corev1.AddToScheme(scheme))
	client := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(scheme, map[schema.GroupVersionResource]string{elasticquota.Resource: "ElasticQuotaList"},
		node("n", time.Minute, idle("notebook", 5, 250), idle("train", 2, 8000), idle("pausing", 1, 1000), idle("gone", 9, 1000)),
		node("dead", time.Hour, idle("unknown", 9, 1000)), node("busy", 24*time.Hour), newer, testkit.Node("plain", "T4", 1), testkit.Node("cpu", "", 0),
		pod("", "notebook", "n"), pod("vision", "train", "n"), pod("vision", "pausing", "n"), pod("vision", "unknown", "dead"),
	)
	require.NoError(t, client.Tracker().Create(elasticquota.Resource, unstructuredQuota(t, "vision"), "default"))

	r, err := newIdleReport("2h")
	require.NoError(t, err)
	require.NoError(t, r.read(t.Context(), client, now))
	var table strings.Builder
	require.NoError(t, r.writeTable(&table))
	require.Equal(t, `NAMESPACE   POD        QUOTA                       NODE   CARDS   IDLE
default     train      vision                      n      8       120m
default     notebook   koordinator-default-quota   n      0.25    5h

8.25 cards in all have done no work for 120m or more.
`, table.String())
	require.Len(t, r.Notes, 3)
	for i, words := range []string{"1 nodes are left out, because no agent of Inlay's measures their cards; the first: plain", "the first: dead", "has version 2"} {
		require.Contains(t, r.Notes[i], words)
	}
	for _, bad := range []string{"", "2", "-1h", "30s", "xd"} {
		_, err := newIdleReport(bad)
		require.ErrorContains(t, err, "write a time of a minute or more", bad)
	}
}

func unstructuredQuota(t *testing.T, name string) runtime.Object {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(testkit.ElasticQuota(name, "", "cpu=1"))
	require.NoError(t, err)
	return &unstructured.Unstructured{Object: content}
}
