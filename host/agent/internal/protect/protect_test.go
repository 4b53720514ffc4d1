package protect

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/kube/recorder"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
)

func parse(t *testing.T, args ...string) (options Options, err error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(flags)
	require.NoError(t, flags.Parse(args))
	return options, options.Complete()
}

func TestFlags(t *testing.T) {
	for text, want := range map[string]float64{"10%": 0.1, "25": 0.25, "": 0} {
		options, err := parse(t, "--execute-excess", text)
		require.NoError(t, err)
		excess, _ := options.excess()
		require.InDelta(t, want, excess, 1e-12)
	}
	for says, args := range map[string][]string{
		`is "NaN"; write a percentage`: {"--execute-excess=NaN"},
		`is "-5%"`:                     {"--execute-excess=-5%"},
		"use at least 100ms":           {"--collect-interval=1ms"},
		"use 0 to 1000":                {"--max-evictions=-1"},
		"runs one qos plugin":          {"--plugin=a", "--plugin=b"},
		"--qos=false turns off":        {"--plugin=a", "--qos=false"},
		"write a socket's path":        {"--runtime-endpoint=containerd"},
	} {
		_, err := parse(t, args...)
		require.ErrorContains(t, err, says)
	}
}

func TestTheSavedState(t *testing.T) {
	file := store(filepath.Join(t.TempDir(), "qos.json"))
	state, err := file.load()
	require.NoError(t, err)
	require.Zero(t, state)

	const version1 = `{"version":1,"plugin":"qos","pluginState":"AP8=","triggered":["p/a"],"lowered":{"c1":{"pod":"u","container":"main","original":-1,"from":-1,"to":5000}}}` + "\n"
	want := qos.State{Plugin: "qos", PluginState: []byte{0, 255}, Triggered: []string{"p/a"}, Lowered: map[string]qos.Lowering{"c1": {Pod: "u", Container: "main", Original: -1, From: -1, To: 5000}}}
	require.NoError(t, file.save(want))
	text, err := os.ReadFile(string(file))
	require.NoError(t, err)
	require.Equal(t, version1, string(text))
	state, err = file.load()
	require.NoError(t, err)
	require.Equal(t, want, state)

	for text, says := range map[string]string{
		"": "is damaged", "{}": "it has no version", `{"version":2,"lowered":[]}`: "run a newer agent",
		`{"version":1,"lowered":{"c":{"original":5}}}`: "an original quota of 5",
	} {
		require.NoError(t, os.WriteFile(string(file), []byte(text), 0o600))
		_, err := file.load()
		require.ErrorContains(t, err, says)
	}
}

type lonelyNode struct{ *corev1.Node }

func (n lonelyNode) Object() *corev1.Node { return n.Node }
func (lonelyNode) Pods() []*corev1.Pod    { return nil }

func TestTurnedOffItLiftsOnlyItsOwnTaint(t *testing.T) {
	for plugin, taints := range map[string]int{"qos": 0, "": 1} {
		nodes := memapi.New()
		node, err := nodes.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "n"}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: qos.TaintKey, Effect: corev1.TaintEffectPreferNoSchedule}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		config := Config{Client: nodes, Events: recorder.Silent(""), Registry: prometheus.NewRegistry(), StateDir: t.TempDir()}
		require.NoError(t, store(filepath.Join(config.StateDir, "qos.json")).save(qos.State{Plugin: plugin}))
		p, err := Open(t.Context(), config)
		require.NoError(t, err)
		require.NoError(t, p.Run(t.Context(), lonelyNode{node}))
		p.Close()
		node, err = nodes.CoreV1().Nodes().Get(t.Context(), "n", metav1.GetOptions{})
		require.NoError(t, err)
		require.Len(t, node.Spec.Taints, taints)
	}
}
