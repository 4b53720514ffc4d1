package dashboard

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
)

// A server has one node, and answers each watch when the test does.
type server struct {
	node    string
	watches chan watch.Interface
}

func (s *server) List(context.Context, metav1.ListOptions) (*corev1.NodeList, error) {
	return &corev1.NodeList{Items: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: s.node}}}}, nil
}

func (s *server) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	select {
	case w := <-s.watches:
		return w, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestALostWatchIsShownUntilTheFeedHasCaughtUp(t *testing.T) {
	expired := func() watch.Interface {
		w := watch.NewRaceFreeFake()
		w.Error(&apierrors.NewResourceExpired("too old resource version").ErrStatus)
		return w
	}
	for cause, lost := range map[string]func() watch.Interface{"the API server does not answer": watch.NewEmptyWatch, "too old resource version": expired} {
		synctest.Test(t, func(t *testing.T) {
			from, f := &server{node: "old", watches: make(chan watch.Interface)}, new(feed[string]).init("nodes", new(atomic.Uint64))
			follow(t.Context(), f, &fake.Clientset{}, from, &corev1.Node{}, (*corev1.Node).GetName)
			shows := func(node string, want status) {
				synctest.Wait()
				var got status
				require.Equal(t, []string{node}, f.read(&got))
				require.Equal(t, want, got)
			}
			time.Sleep(time.Second)
			shows("old", status{})
			from.node = "new"
			from.watches <- lost()
			shows("old", status{Failing: true, Problems: []string{"Cannot read nodes: " + cause}})
			from.watches <- watch.NewFake()
			shows("new", status{})
		})
	}
}

func TestNotFoundMeansNoneOnlyForACustomResource(t *testing.T) {
	f := new(feed[string]).init("things", new(atomic.Uint64))
	f.records[cache.ObjectName{Name: "old"}], f.synced = "old", true
	f.fail(apierrors.NewNotFound(corev1.Resource("things"), ""))
	var builtIn, custom status
	require.Equal(t, []string{"old"}, f.read(&builtIn))
	require.True(t, builtIn.Failing)
	f.custom = true
	require.Empty(t, f.read(&custom))
	require.Zero(t, custom)
}
