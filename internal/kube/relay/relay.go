// Package relay lets a client see a watch's events on their way to an informer.
package relay

import (
	"sync"

	"k8s.io/apimachinery/pkg/watch"
)

type relay struct {
	events <-chan watch.Event
	stop   func()
}

func (r relay) ResultChan() <-chan watch.Event { return r.events }

func (r relay) Stop() { r.stop() }

// Watch passes events on until keep refuses one, which ends the watch. The first Stop calls stopping, and keep is not
// shown the error that stopping a stream causes.
func Watch(from watch.Interface, keep func(watch.Event) bool, stopping func()) watch.Interface {
	events, stopped := make(chan watch.Event, watch.DefaultChanSize), make(chan struct{})
	go func() {
		defer close(events)
		for event := range from.ResultChan() {
			select {
			case <-stopped:
				return
			default:
			}
			if !keep(event) {
				return
			}
			select {
			case events <- event:
			case <-stopped:
				return
			}
		}
	}()
	return relay{events, sync.OnceFunc(func() { stopping(); close(stopped); from.Stop() })}
}
