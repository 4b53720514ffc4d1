package explanation

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const manifests = `
apiVersion: v1
kind: Service
metadata: {name: web}
---
---
kind: CronJob
metadata: {name: nightly, namespace: team}
spec:
  jobTemplate:
    spec:
      template:
        metadata: {labels: {app: nightly}}
        spec:
          containers:
            - name: a
              args: [--token=secret]
              env: [{name: TOKEN, value: secret}]
              lifecycle: {postStart: {exec: {command: [login, secret]}}}
              startupProbe: {exec: {command: [ping, secret]}}
              livenessProbe: {exec: {command: [ping, secret]}}
              readinessProbe: {httpGet: {port: 80, httpHeaders: [{name: Authorization, value: secret}]}}
          ephemeralContainers: [{name: debug, command: [login, secret]}]
---
kind: List
items:
  - {kind: Pod, metadata: {generateName: one-}, spec: {containers: [{name: a}]}}
`

func TestAManifestsPodsComeWithoutTheirSecrets(t *testing.T) {
	pods, err := podsIn("m.yaml", []byte(manifests))
	require.NoError(t, err)
	require.Len(t, pods, 2)
	require.Equal(t, metav1.ObjectMeta{Name: "nightly", Namespace: "team", Labels: map[string]string{"app": "nightly"}}, pods[0].ObjectMeta)
	require.NotContains(t, pods[0].String(), "secret")
	require.Equal(t, "one-", pods[1].Name)

	for text, says := range map[string]string{
		"kind: Service":                                "m.yaml has no Pod",
		"kind: Pod\nmetadata: {name: p}":               `document 1: Pod "p": it has no containers`,
		"kind: deployment":                             `but has the kind "deployment"; did you mean "Deployment"?`,
		"Kind: Pod\nspec: {}":                          `unknown key "Kind"; did you mean "kind"?`,
		"kind: Job\nspec: {templat: {}}":               `unknown key "templat"; did you mean "template"?`,
		"kind: Pod\nspec: {container: []}":             `it has no containers, but the unknown key "spec.container"; did you mean "containers"?`,
		"kind: Pod\nspec:\n\tcontainers: []":           "m.yaml line 3: it is indented with a tab",
		"kind: Pod\nspec:\n\u00a0\u00a0containers: []": "m.yaml line 3: it is indented with no-break spaces",
		"kind: Job\nspec: {template: {spec: {overhead: {cpu: '1e-999999999'}}}}": `spec.template.spec.overhead["cpu"]: "1e-999999999" is not a usable amount`,
		"kind: Service\n---\nkind: [Pod]":                                        "document 2",
	} {
		_, err := podsIn("m.yaml", []byte(text))
		require.ErrorContains(t, err, says)
	}
}

func TestWhatAPodIsTriedWithoutIsReported(t *testing.T) {
	pods, err := podsIn("m.yaml", []byte("kind: Pod\nspec: {nodeName: gpu-1, containers: [{name: a, resource: {}}]}\nstatus: {new: 1}"))
	require.NoError(t, err)
	require.Equal(t, []string{
		"it was tried without its nodeName, with which it goes to node gpu-1 and past every scheduler",
		`it was tried without the unknown key "spec.containers[0].resource"; did you mean "resources"?`,
	}, pods[0].notes())
}

func FuzzManifest(f *testing.F) {
	f.Add(manifests)
	f.Fuzz(func(t *testing.T, text string) {
		pods, err := podsIn("m.yaml", []byte(text))
		require.Equal(t, err == nil, len(pods) > 0)
	})
}

func TestAnEmptyClusterIsGivenAsTheReason(t *testing.T) {
	var out strings.Builder
	require.NoError(t, write(&out, []*Report{{Pod: "a", State: Waiting}, {Pod: "b", State: Waiting, Notes: []string{"no answer"}}}))
	require.Equal(t, "a cannot run now.\nThe cluster has no nodes.\n\nb cannot run now.\nNote: no answer\n", out.String())
}

func TestADecisionIsShownAsPlainTextOrNotAtAll(t *testing.T) {
	show := func(annotation string) string {
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n", SchedulerName: "other"}}
		pod.Namespace, pod.Name, pod.Annotations = "team", "p", map[string]string{DecisionKey: annotation}
		var out strings.Builder
		require.NoError(t, write(&out, []*Report{OfPlaced(pod)}))
		return out.String()
	}
	require.Equal(t, `team/p is on node n.

NODE   TOTAL   device   co [2Jol (x3)
n      56.50   50.50    2.00
m      1.00    1.00     0.00
`, show(`{"version":1,"plugins":[{"name":"device","weight":1},{"name":"co\u001b[2Jol","weight":3}],
		"nodes":[{"node":"n","scores":[50.5,2]},{"node":"m","scores":[1,0]}]}`))
	for _, unusable := range []string{"", `{"version":2}`, `{"version":1,"nodes":[{"node":"copied"}]}`, `{"version":1,"nodes":[{"node":"n","scores":[1]}]}`} {
		require.Contains(t, show(unusable), "no record of a decision by Inlay; its scheduler is other")
	}
}
