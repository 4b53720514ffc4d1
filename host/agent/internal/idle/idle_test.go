package idle

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
)

type rig struct {
	*testing.T
	tracker *Tracker
	client  *fake.Clientset
	resting map[types.UID]int64
	now     time.Time
	writes  int
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, client: fake.NewSimpleClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}), resting: map[types.UID]int64{}, now: time.Unix(1e9, 0)}
	r.client.PrependReactor("patch", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { r.writes++; return false, nil, nil })
	r.restart()
	return r
}

func (r *rig) node() *corev1.Node {
	node, err := r.client.CoreV1().Nodes().Get(r.Context(), "n", metav1.GetOptions{})
	require.NoError(r, err)
	return node
}

func (r *rig) restart() {
	r.tracker = &Tracker{Nodes: r.client.CoreV1().Nodes(), Node: r.node, Resting: func(context.Context) (map[types.UID]int64, error) { return r.resting, nil }}
}

// after returns for how long the node says that each pod has been idle.
func (r *rig) after(d time.Duration) map[types.UID]time.Duration {
	for until := r.now.Add(d); r.now.Before(until); r.now = r.now.Add(sampleInterval) {
		require.NoError(r, r.tracker.sample(r.Context(), r.now))
	}
	list, err := agentstatus.IdleOf(r.node())
	require.NoError(r, err)
	require.False(r, list.Stale(r.now))
	idle := map[types.UID]time.Duration{}
	for _, pod := range list.Pods {
		idle[pod.UID] = r.now.Sub(pod.Since)
	}
	return idle
}

func TestAPodIsListedFromItsLastWorkUntilItsNext(t *testing.T) {
	r := newRig(t)
	r.resting["a"] = 1000
	require.Empty(t, r.after(30*time.Second))
	require.Equal(t, map[types.UID]time.Duration{"a": 2 * time.Hour}, r.after(2*time.Hour-30*time.Second))

	r.restart()
	require.Equal(t, map[types.UID]time.Duration{"a": 3 * time.Hour}, r.after(time.Hour))
	r.restart()
	r.now = r.now.Add(time.Hour)
	require.Equal(t, map[types.UID]time.Duration{"a": 2 * time.Minute}, r.after(2*time.Minute), "nobody measured during that hour")

	delete(r.resting, "a")
	require.Empty(t, r.after(sampleInterval))
}

func TestAPodThatPausesOftenCostsFewWrites(t *testing.T) {
	r := newRig(t)
	for range 40 {
		r.resting["a"] = 1000
		r.after(85 * time.Second)
		delete(r.resting, "a")
		require.Empty(t, r.after(sampleInterval))
	}
	require.LessOrEqual(t, r.writes, 1+2*int(time.Hour/joinInterval))
}
