package relay

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"
)

func drain(w watch.Interface) (types []watch.EventType) {
	for event := range w.ResultChan() {
		types = append(types, event.Type)
	}
	return types
}

func TestARefusedEventEndsTheWatch(t *testing.T) {
	from := watch.NewFakeWithChanSize(3, false)
	from.Add(nil)
	from.Error(nil)
	from.Delete(nil)
	to := Watch(from, func(e watch.Event) bool { return e.Type != watch.Error }, func() {})
	require.Equal(t, []watch.EventType{watch.Added}, drain(to))
}

func TestNothingIsSeenAfterAStop(t *testing.T) {
	events, seen, stops := make(chan watch.Event, 1), 0, 0
	from := watch.NewProxyWatcher(events)
	to := Watch(from, func(watch.Event) bool { seen++; return true }, func() { stops++ })
	to.Stop()
	to.Stop()
	events <- watch.Event{Type: watch.Error}
	require.Empty(t, drain(to))
	require.Zero(t, seen)
	require.Equal(t, 1, stops)
	require.True(t, from.Stopping())
}
