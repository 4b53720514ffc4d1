// Package stepping lets a simulation take the place of the scheduler's queue and timers. It is here, and not among the
// scheduler's options, so that it stays out of the public API.
package stepping

import (
	"context"

	"k8s.io/client-go/kubernetes"
)

// A Driver is a client that says which pod is tried when, so that the same calls give the same placements. Its cluster
// must have no pods at first, its nodes and quotas must not change, and its pods must form no groups.
type Driver interface {
	kubernetes.Interface
	// PodVersion returns the resource version of the last change to any pod.
	PodVersion() int
	// Drive is what scheduler.Run does with such a client, once the scheduler has read the cluster.
	Drive(context.Context, Attempt) error
}

// An Attempt runs one scheduling cycle for a waiting pod. When it returns the pod is bound, or it is refused and any
// pods evicted for it are gone. Victims must have no grace period.
type Attempt func(ctx context.Context, namespace, name string) (bound bool, err error)
