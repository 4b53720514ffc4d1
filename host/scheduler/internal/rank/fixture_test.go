package rank

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

// A fixture is a ledger and a ranker with the built-in module.
type fixture struct {
	t      testing.TB
	ledger *ledger.Ledger
	ranker *Ranker
	now    time.Time
}

func load(t testing.TB, wasm []byte, config string) *guest.Plugin {
	t.Helper()
	runtime, err := sandbox.NewRuntime(t.Context(), sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, runtime.Close(t.Context())) })
	plugin, err := guest.Load(t.Context(), runtime, wasm, guest.Config([]byte(config)))
	require.NoError(t, err)
	return plugin
}

func newFixture(t testing.TB, policy string, others ...*guest.Plugin) *fixture {
	t.Helper()
	wasm, err := builtin.Device()
	require.NoError(t, err)
	return fixtureOf(t, append(others, load(t, wasm, fmt.Sprintf(`{"policy":%q}`, policy)))...)
}

func fixtureOf(t testing.TB, plugins ...*guest.Plugin) *fixture {
	t.Helper()
	f := &fixture{t: t, now: time.Unix(0, 0)}
	f.ranker = New(func() time.Time { return f.now })
	for _, plugin := range plugins {
		seat, err := f.ranker.Warm(Member{Plugin: plugin, Weight: 1})
		require.NoError(t, err)
		seat()
	}
	f.ledger = ledger.New(ledger.Options{
		Vendors: hami.DefaultVendors(), Serves: func(*corev1.Pod) bool { return true }, Matters: f.ranker.Distinguishes,
		NodeFreed: func(string) {}, QuotaFreed: func(string) {},
		NodeProblem: func(_ *corev1.Node, text string) { t.Error(text) }, PodProblem: func(_ *corev1.Pod, text string) { t.Error(text) },
	})
	return f
}

func (f *fixture) query(object *corev1.Pod) *Query {
	object.UID = types.UID(object.Name)
	pod, err := ledger.Describe(hami.DefaultVendors(), object)
	require.NoError(f.t, err)
	f.ranker.Sync(f.ledger.Changes())
	return NewQuery(pod, nil)
}

// place returns the pod's node, or "".
func (f *fixture) place(object *corev1.Pod) string {
	q := f.query(object)
	f.ranker.Arrive(q.Pod)
	ranking, err := f.ranker.Rank(q)
	require.NoError(f.t, err)
	for node := range ranking.Accepted() {
		assignment, err := f.ranker.Assign(q, node)
		require.NoError(f.t, err)
		require.Empty(f.t, assignment.Reason)
		_, err = f.ledger.Reserve(q.Pod, node, assignment.Positions)
		require.NoError(f.t, err)
		return node.Object.Name
	}
	return ""
}
