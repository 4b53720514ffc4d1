package scheduler

import (
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/inlay-scheduler/inlay/hal"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// An outage can end a resource's watch and refuse the next ones.
type outage struct {
	mu       sync.Mutex
	open     watch.Interface
	down     bool
	refusals int
}

func (r *rig) outageOf(resource string) *outage {
	o := &outage{}
	r.client.AroundWatch = func(name string, open func() (watch.Interface, error)) (_ watch.Interface, err error) {
		o.mu.Lock()
		defer o.mu.Unlock()
		switch {
		case name != resource:
			return open()
		case o.down:
			o.refusals++
			return nil, syscall.ECONNREFUSED // An informer tries again without listing.
		}
		o.open, err = open()
		return o.open, err
	}
	return o
}

// begin returns after the third refusal, which client-go's back-off puts more than two seconds after the first.
func (o *outage) begin(r *rig) {
	o.mu.Lock()
	o.down = true
	o.open.Stop()
	o.mu.Unlock()
	r.eventually("three watches are refused", func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		return o.refusals >= 3
	})
}

func (o *outage) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.down = false
}

func TestNoPodGoesToANodeOrCardThatFailedWhileTheWatchOfNodesWasAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, Node("deleted", "A10", 1), Node("failed", "A10", 1), Node("sound", "A10", 1))
	o := r.outageOf("nodes")
	r.start().placed(Pod("plain"))

	o.begin(r)
	require.NoError(t, r.client.CoreV1().Nodes().Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	r.annotate("failed", "hami.io/node-nvidia-register", strings.Replace(a10, "true", "false", 1))
	r.create(Pod("first", GPU(1, 0, 100)), Pod("second", GPU(1, 0, 100)))
	o.end()
	require.Equal(t, "sound", r.bound("first").Spec.NodeName)
	r.eventually("the second is refused", func() bool { return strings.Contains(message(r.pod("second")), "CardNotHealth") })
}

func TestNoPodGetsACardThatWasTakenWhileTheWatchOfPodsWasAway(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.outageOf("pods")
	r.start().refused(Pod("waiting", GPU(1, 24000, 10)), "no nodes")

	o.begin(r)
	r.create(quarterOfACard("foreign"))
	r.addNode(Registered("n", hal.NVIDIA, a10))
	o.end()
	r.eventually("the pod is decided again", func() bool { return !strings.Contains(message(r.pod("waiting")), "no nodes") })
	require.Contains(t, message(r.pod("waiting")), "CardInsufficientMemory")
}
