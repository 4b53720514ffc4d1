package evict

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// MovedForKey is an annotation of the Eviction that moves a pod. It has the namespace and name of a pod that waits for that.
const MovedForKey = "inlay.dev/moved-for"

// MoveFor returns the purpose of making room for a pod, or for its group, by moving others.
func MoveFor(waiting *corev1.Pod) Purpose {
	return Purpose{metric: "move", event: "Moved", movedFor: waiting.Namespace + "/" + waiting.Name}
}

// MovesAt returns when the rate next allows so many moves, or zero if it does now. They must not be more than the rate.
func (e *Evictor) MovesAt(pods int) time.Time {
	now := e.Loop.Now()
	e.moved = slices.DeleteFunc(e.moved, func(at time.Time) bool { return now.Sub(at) >= time.Minute })
	if excess := len(e.moved) + pods - e.MoveRate; excess > 0 {
		return e.moved[excess-1].Add(time.Minute)
	}
	return time.Time{}
}
