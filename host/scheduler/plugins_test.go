package scheduler

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/pluginset"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci/ocitest"
)

func replace(t *testing.T, path string, content []byte) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path+".new", content, 0o600))
	require.NoError(t, os.Rename(path+".new", path))
	return path
}

func module(t *testing.T, wasm []byte) string {
	t.Helper()
	return replace(t, filepath.Join(t.TempDir(), "plugin.wasm"), wasm)
}

// awaitPlugin returns the status of the plugin from a source once it has that state and its last error says that.
func (r *rig) awaitPlugin(source string, state pluginset.State, says string) (status pluginset.Status) {
	r.t.Helper()
	defer func() {
		if r.t.Failed() {
			r.t.Logf("last seen: %+v", status)
		}
	}()
	r.eventually(fmt.Sprintf("%s is %s with %q", source, state, says), func() bool {
		for _, l := range r.pluginSet.List() {
			if strings.Contains(l.Source, source) {
				status = l.Status
			}
		}
		return status.State == state && strings.Contains(status.LastError, says)
	})
	return status
}

func (r *rig) awaitDigest(wasm []byte) {
	r.t.Helper()
	digest := guest.Digest(wasm)
	r.eventually("the swap", func() bool { return r.pluginSet.List()[0].Digest == digest })
}

// warmRig has a warm node that comes first by name, and a cool one.
func warmRig(t *testing.T) *rig {
	t.Helper()
	r := newRig(t)
	for name, celsius := range map[string]string{"a-warm": "30", "b-cool": "10"} {
		node := Node(name, "T4", 64)
		node.Labels["example.com/inlet-celsius"] = celsius
		r.addNode(node)
	}
	r.options.Policy = "bestfit"
	return r.withQuotas()
}

func TestAChangedFileSwapsThePluginAndWakesThePodsItRefused(t *testing.T) {
	r := warmRig(t)
	config := file(t, "cards: 1")
	path := module(t, wasmtest.Compile(t, "examples/usercap"))
	r.options.Plugins = []string{path + ",config=" + config}
	r.start().placed(Pod("first", GPU(1, 0, -1)))
	for _, name := range []string{"second", "third", "fourth"} {
		r.refused(Pod(name, GPU(1, 0, -1)), "UserAtCardCap (plugin usercap)")
	}
	r.remove("first")
	r.bound("second")

	replace(t, config, []byte("cards: 2"))
	r.eventually("one more", func() bool { return r.pod("third").Spec.NodeName+r.pod("fourth").Spec.NodeName != "" })
	r.refused(Pod("fifth", GPU(1, 0, -1)), "UserAtCardCap")

	replace(t, config, []byte("crads: 9"))
	r.awaitPlugin(path, pluginset.RolledBack, `unknown field "crads"`)
	r.refused(Pod("sixth", GPU(1, 0, -1)), "UserAtCardCap")

	replace(t, config, []byte("cards: 9"))
	for _, name := range []string{"third", "fourth", "fifth", "sixth"} {
		r.bound(name)
	}
	text, err := testutil.CollectAndFormat(r.pluginSet, expfmt.TypeTextPlain, "inlay_plugin_swaps_total", "inlay_plugin_faults_total", "inlay_plugin_calls_total")
	require.NoError(t, err)
	labels := `{plugin="usercap",role="score",source="file:` + path + `"} `
	require.Contains(t, string(text), "inlay_plugin_swaps_total"+labels+"2\n")
	require.Contains(t, string(text), "inlay_plugin_faults_total"+labels+"0\n")
	require.NotContains(t, string(text), "inlay_plugin_calls_total"+labels+"0\n")
}

func TestNoBadModuleStopsScheduling(t *testing.T) {
	r, good := warmRig(t), wasmtest.Compile(t, "examples/coolest")
	path := module(t, good)
	r.options.Plugins = []string{path}
	r.start().placed(Pod("first", GPU(1, 0, -1)))
	for i, bad := range wasmtest.BadModules() {
		replace(t, path, bad.Wasm)
		status := r.awaitPlugin(path, pluginset.RolledBack, bad.Cause)
		require.Equal(t, guest.Digest(good), status.Digest, bad.Name)
		require.Equal(t, "b-cool", r.placed(Pod(fmt.Sprint("p", i), GPU(1, 0, -1))).Spec.NodeName, bad.Name)
	}
}

func TestAVersionThatKeepsFaultingIsRolledBack(t *testing.T) {
	good, err := builtin.Device()
	require.NoError(t, err)
	r, path := newRig(t, Node("n", "T4", 8)), module(t, good)
	r.options.Plugins = []string{path}
	r.configYAML = "podMaxBackoffSeconds: 1"
	r.start().placed(rogue("first", ""))
	bad := wasmtest.Compile(t, "internal/testing/wasmtest/rogue")
	replace(t, path, bad)
	r.awaitDigest(bad)
	r.create(rogue("a", "panic"), rogue("b", "nan"), rogue("c", "exit"))
	require.Equal(t, guest.Digest(good), r.awaitPlugin(path, pluginset.RolledBack, "faulted 3 times").Digest)
	for _, name := range []string{"a", "b", "c"} {
		r.bound(name)
	}
	r.audit()
}

func TestAVersionThatCannotTakeOverLeavesOneThatKeepsFaulting(t *testing.T) {
	first := wasmtest.Compile(t, "internal/testing/wasmtest/rogue")
	r, path := newRig(t, Node("n", "T4", 8)), module(t, first)
	r.options.Plugins = []string{path}
	r.start().placed(rogue("first", ""))
	r.create(rogue("a", "panic"), rogue("b", "nan"), rogue("c", "exit"))
	r.awaitPlugin(path, pluginset.Faulting, "")
	bad := wasmtest.BadModules()
	next := bad[slices.IndexFunc(bad, func(b wasmtest.Bad) bool { return b.Loads })]
	replace(t, path, next.Wasm)
	r.eventually("the refusal", func() bool { return strings.Contains(r.pluginSet.List()[0].LastError, "plugin bad failed") })
	require.Equal(t, guest.Digest(first), r.pluginSet.List()[0].Digest)
}

func TestIgnoreGoesOnWithoutAFailingPlugin(t *testing.T) {
	r := newRig(t, Node("n", "T4", 8))
	r.options.Plugins = []string{wasmtest.Build(t, "internal/testing/wasmtest/rogue") + ",failurePolicy=Ignore"}
	for _, bad := range wasmtest.BadModules() {
		if bad.Loads && len(r.options.Plugins) == 1 {
			r.options.Plugins = append(r.options.Plugins, module(t, bad.Wasm)+",failurePolicy=Ignore")
		}
	}
	r.start()
	for _, how := range []string{"", "panic", "full", "missing"} {
		r.placed(rogue("p"+how, how))
	}
	r.awaitPlugin("rogue.wasm", pluginset.Faulting, "it named card 8")
	r.audit()
}

func TestPluginsInTheConfigurationFileHaveWeights(t *testing.T) {
	path := wasmtest.Build(t, "examples/coolest")
	for weight, want := range map[int]string{0: "a-warm", 3: "b-cool"} {
		r := warmRig(t)
		r.configYAML = fmt.Sprintf("profiles: [{pluginConfig: [{name: Inlay, args: {plugins: [{path: %q, weight: %d}]}}]}]", path, weight)
		report := explanation.OfPlaced(r.start().placed(Pod("p", GPU(1, 0, -1))))
		require.Equal(t, want, report.Node)
		require.Equal(t, explanation.Weighted{Name: "coolest", Weight: float64(weight)}, report.Decision.Plugins[1])
		require.Len(t, report.Decision.Nodes, 2)
		for _, node := range report.Decision.Nodes {
			require.Equal(t, map[string]float32{"a-warm": 35 - 30, "b-cool": 35 - 10}[node.Node], node.Scores[1])
		}
	}
}

func TestShadowsChangeNothing(t *testing.T) {
	quotaModule, err := builtin.Quota()
	require.NoError(t, err)
	r := warmRig(t).withQuotas(cards("q", 0, 999))
	r.options.NoEvents = false
	r.options.Plugins = []string{
		wasmtest.Build(t, "examples/coolest") + ",shadow",
		wasmtest.Build(t, "examples/usercap") + ",shadow,config=" + file(t, "cards: 2"),
		module(t, quotaModule) + ",shadow,config=" + file(t, "enableRuntimeQuota: false"),
	}
	r.start()
	for i := range 3 {
		require.Equal(t, "a-warm", r.placed(card("q", fmt.Sprint("p", i), 0)).Spec.NodeName)
	}
	r.placed(on("a-warm", card("q", "pinned", 0)))
	r.refused(PodOfQuota("q", "huge", GPU(64, 0, -1), GPU(64, 0, -1)), "Insufficient quotas")

	report := func(source string, compared int64) (status pluginset.Status) {
		r.eventually("the report of "+source, func() bool {
			status = r.awaitPlugin(source, pluginset.Shadow, "")
			return status.Shadow.Compared == compared
		})
		return status
	}
	require.EqualValues(t, 3, report("coolest.wasm", 4).Shadow.Differed, "the pinned pod has no choice")
	r.awaitEvent("ShadowDiffered", "decided: node a-warm; with plugin coolest: node b-cool")
	capped := report("usercap.wasm", 4).Shadow
	require.EqualValues(t, 2, capped.Differed)
	require.Equal(t, "default/p2 no node", capped.Recent[0].Pod+" "+capped.Recent[0].Would)
	require.Equal(t, "default/huge admitted", func(s pluginset.Status) string {
		return s.Shadow.Recent[0].Pod + " " + s.Shadow.Recent[0].Would
	}(report("plugin.wasm", 5)))
}

func TestAQuotaPluginIsSwappedWithItsFigures(t *testing.T) {
	wasm, err := builtin.Quota()
	require.NoError(t, err)
	r, config := newRig(t, Node("n", "T4", 4)).withQuotas(cards("a", 1, 4), cards("b", 3, 4, "allow-lent-resource=false")), file(t, "{}")
	r.options.Plugins = []string{module(t, wasm) + ",config=" + config}
	r.start().placed(card("a", "first", 0))
	r.refused(card("a", "second", 0), "Insufficient quotas")
	before := r.summaries()

	replace(t, config, []byte("enableCheckParentQuota: true"))
	r.eventually("the swap", func() bool {
		text, _ := testutil.CollectAndFormat(r.pluginSet, expfmt.TypeTextPlain, "inlay_plugin_swaps_total")
		return strings.Contains(string(text), "} 1\n")
	})
	require.Equal(t, before, r.summaries())
	replace(t, config, []byte("enableRuntimeQuota: false"))
	r.bound("second")
}

func TestAPluginResource(t *testing.T) {
	registry := ocitest.Start(t, ocitest.Options{User: "reader", Password: "secret"})
	capImage := registry.Push(t, "usercap", wasmtest.Compile(t, "examples/usercap"))
	r := warmRig(t)
	// Pulled modules need a cache of this test's own, and compiled ones are shared through links.
	shared := r.options.CacheDir
	r.options.CacheDir = t.TempDir()
	compiled, _ := filepath.Glob(filepath.Join(shared, "wazero-*"))
	for _, folder := range compiled {
		require.NoError(t, os.Symlink(folder, filepath.Join(r.options.CacheDir, filepath.Base(folder))))
	}
	r.start()
	stored := func(state pluginset.State, says string) (status pluginset.Status) {
		t.Helper()
		r.awaitPlugin("resource:cap", state, says)
		r.eventually("the status", func() bool {
			status = getCustom[pluginset.Plugin](r, pluginset.Resource, "", "cap").Status
			return status.State == state && strings.Contains(status.LastError, says)
		})
		return status
	}
	r.createCustom(pluginset.Resource, &pluginset.Plugin{
		TypeMeta: metav1.TypeMeta{APIVersion: "inlay.dev/v1alpha1", Kind: "Plugin"}, ObjectMeta: metav1.ObjectMeta{Name: "cap"},
		Spec: pluginset.Spec{
			Image: capImage, PlainHTTP: true, PullSecrets: []corev1.SecretReference{{Namespace: "default", Name: "pull"}},
			Config: &runtime.RawExtension{Raw: json.RawMessage(`{"cards":1}`)},
		},
	})
	stored(pluginset.Failed, `pull secret default/pull: secrets "pull" not found`)
	_, err := r.client.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "pull"}, Data: map[string][]byte{corev1.DockerConfigJsonKey: registry.DockerConfig()},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	status := stored(pluginset.Active, "")
	require.Equal(t, "score", status.Role)
	require.True(t, strings.HasSuffix(capImage, "@"+status.Digest))
	r.placed(Pod("first", GPU(1, 0, -1)))

	other := registry.Push(t, "coolest", wasmtest.Compile(t, "examples/coolest"))
	registry.Corrupt.Store(true)
	r.patchCustom(pluginset.Resource, "", "cap", fmt.Sprintf(`{"spec":{"image":%q,"config":null}}`, other))
	require.Equal(t, status.Digest, stored(pluginset.RolledBack, "wrong digest").Digest)

	// The last good version comes back from the cache before any pod is scheduled.
	r.stop()
	registry.Down.Store(true)
	r.create(Pod("second", GPU(1, 0, -1)))
	r.start().eventually("the refusal", func() bool { return strings.Contains(message(r.pod("second")), "UserAtCardCap") })

	registry.Corrupt.Store(false)
	registry.Down.Store(false)
	require.Equal(t, "coolest", stored(pluginset.Active, "").Name)
	r.bound("second")
	require.NoError(t, r.client.Dynamic().Resource(pluginset.Resource).Delete(t.Context(), "cap", metav1.DeleteOptions{}))
	r.eventually("only the built-ins", func() bool { return len(r.pluginSet.List()) == 3 })
	require.Len(t, explanation.OfPlaced(r.placed(Pod("third", GPU(1, 0, -1)))).Decision.Plugins, 1)
}
