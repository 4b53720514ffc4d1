package bind

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestOutcomes(t *testing.T) {
	lost := apierrors.NewTimeoutError("no answer", 0)
	for name, test := range map[string]struct {
		// server is given the number of the request.
		server  func(n int, apply func() error) error
		leading error
		bound   bool
		// held is how long the cards must at least be kept, on the test's virtual clock.
		held     time.Duration
		requests int
	}{
		"it landed, and the answer was lost": {server: func(n int, apply func() error) error {
			if err := apply(); n > 1 {
				return err
			}
			return lost
		}, bound: true, requests: 2},
		"it was lost, and the repeat lands": {server: func(n int, apply func() error) error {
			if n == 1 {
				return lost
			}
			return apply()
		}, bound: true, requests: 2},
		"it never lands":     {server: func(int, func() error) error { return lost }, held: time.Minute, requests: 4},
		"it is refused":      {server: func(int, func() error) error { return apierrors.NewBadRequest("no") }, requests: 1},
		"the lease is stale": {server: func(_ int, apply func() error) error { return apply() }, leading: errors.New("stale")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, requests := memapi.New(), 0
				client.AroundBind = func(_ *corev1.Binding, apply func() error) error {
					requests++
					return test.server(requests, apply)
				}
				pod, err := client.CoreV1().Pods("ns").Create(t.Context(), testkit.Pod("p"), metav1.CreateOptions{})
				require.NoError(t, err)
				started := time.Now()
				err = NewWriter(client, loop.New(), 1, func() error { return test.leading }).Bind(t.Context(), pod, "n", nil)
				require.Equal(t, test.bound, err == nil, err)
				require.Equal(t, test.requests, requests)
				require.InDelta(t, test.held, time.Since(started), float64(test.held/10))
			})
		})
	}
}

func TestABindingIsSentAgainOnceTheServerIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod, back := testkit.Pod("p"), time.Now().Add(20*time.Second)
		client := fake.NewSimpleClientset()
		client.PrependReactor("*", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
			if time.Now().Before(back) {
				return true, nil, errors.New("connection refused")
			}
			return true, pod, nil
		})
		require.NoError(t, NewWriter(client, loop.New(), 1, func() error { return nil }).Bind(t.Context(), pod, "n", nil))
		require.Less(t, time.Since(back), 5*time.Second)
	})
}
