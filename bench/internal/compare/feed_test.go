package compare

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
)

func TestAFeedKeepsUpWithTheServerWhileNobodyReadsIt(t *testing.T) {
	const changes = 5000
	client, server := memapi.New(), watch.NewFake()
	client.AroundWatch = func(string, func() (watch.Interface, error)) (watch.Interface, error) { return server, nil }
	feed, err := OpenFeed(t.Context(), client)
	require.NoError(t, err)
	for i := range changes {
		server.Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}}) // It blocks until it is received.
	}
	server.Error(&metav1.Status{Message: "too old"})
	for i := range changes {
		change, err := feed.Next(t.Context(), time.Minute)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(i), change.Pod.Name)
	}
	_, err = feed.Next(t.Context(), time.Minute)
	require.EqualError(t, err, "watching pods: too old")
}
