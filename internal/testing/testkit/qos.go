package testkit

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
)

// ApplyQoS creates or updates one of Crane's objects, whose spec is given as the inside of a YAML mapping. It is
// deleted when the test ends.
func ApplyQoS(t testing.TB, client dynamic.Interface, kind, name, spec string) error {
	t.Helper()
	objects := client.Resource(crane.Resources[kind])
	text := fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {name: %q}, spec: {%s}}", crane.Version, kind, name, spec)
	t.Cleanup(func() { _ = objects.Delete(context.WithoutCancel(t.Context()), name, metav1.DeleteOptions{}) }) // It may be gone.
	_, err := objects.Patch(t.Context(), name, types.ApplyPatchType, text, metav1.PatchOptions{FieldManager: "test"})
	return err
}

// Protect applies an action, a PodQOS that allows it on the pods labelled tier: batch, and a NodeQOS with one rule.
// All have the same name.
func Protect(t testing.TB, client dynamic.Interface, name, action, rule string) {
	t.Helper()
	require.NoError(t, ApplyQoS(t, client, crane.ActionKind, name, action))
	require.NoError(t, ApplyQoS(t, client, crane.PodKind, name, "labelSelector: {matchLabels: {tier: batch}}, allowedActions: ["+name+"]"))
	require.NoError(t, ApplyQoS(t, client, crane.NodeKind, name, "nodeQualityProbe: {nodeLocalGet: {}}, rules: [{name: rule, actionName: "+name+", "+rule+"}]"))
}
