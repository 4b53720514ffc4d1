// Package stepping lets a simulation run the real scheduler in virtual time. It is here, and not among the scheduler's
// options, so that it stays out of the public API.
package stepping

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"
)

// A Driver is a client that is also the scheduler's clock and its watch. The same calls then give the same placements.
// Of its objects only pods, nodes, those of DRA and custom resources may change.
type Driver interface {
	kubernetes.Interface
	clock.PassiveClock
	// Follow calls f with each object of a resource, and until ctx ends with each change while it is being made.
	Follow(ctx context.Context, resource schema.GroupVersionResource, f func(object runtime.Object, deleted bool))
	// Drive is what scheduler.Run does with such a client.
	Drive(context.Context, Settle) error
}

// Settle lets the scheduler do all that it would at the present time. It returns when the scheduler next has something
// to do though nothing changes, or the zero time.
type Settle func() (next time.Time)
