// Package gang binds the pods of a group together or not at all.
//
// When the queue yields a member, the whole group is planned on scratch copies of the nodes. Only if all of it fits
// are the members sent through upstream's cycle, one after another and with no other pod between them, and their
// Bindings go out once all are reserved. So no group holds a part while it waits for the rest, and none can deadlock.
package gang

import (
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/plugin"
	"github.com/inlay-scheduler/inlay/internal/bell"
)

// Options configures Groups.
type Options struct {
	Plugin   *plugin.Plugin
	Pods     corelisters.PodLister
	Budgets  policylisters.PodDisruptionBudgetLister
	Client   kubernetes.Interface
	Recorder events.EventRecorder
	// Serves reports whether this scheduler places the pod.
	Serves func(*corev1.Pod) bool
	// MayAct returns an error while the scheduler must not write.
	MayAct func() error
	// NodeFreed retries the pods that were kept off a node.
	NodeFreed func(node string)
	// Timeout is how long a group is overtaken before room is kept for it, and how long it may stay partly bound.
	Timeout time.Duration
}

// Groups is safe for concurrent use, but Consider, Next and Explain need the scheduling loop's turn.
type Groups struct {
	options Options
	// native is set if upstream schedules the pods that name a PodGroup of its own.
	native   bool
	upstream *scheduler.Scheduler
	// choose finds one pod a node.
	choose plugin.SchedulePod

	// launching and handed belong to the scheduling loop. handed is for the pod that it has just been given.
	launching *launch
	handed    *cycle

	// epoch counts the changes that may have made room.
	epoch atomic.Uint64
	// busy is set while a group is tended.
	busy    atomic.Bool
	changed bell.Bell
	// claims is replaced rather than changed, since every pod's attempt reads it.
	claims atomic.Pointer[[]*claim]

	// mu may be taken under the quota books' lock. Neither they nor the queue may be called with it held.
	mu        sync.Mutex
	groups    map[key]*group
	tended    map[*group]struct{}
	podGroups map[key]podGroup
	cycles    map[types.UID]*cycle
	// clock orders members' arrivals, and claims.
	clock uint64
}

// A group is guarded by Groups.mu.
type group struct {
	key key
	// Neither has a pod that is being deleted, nor waiting one that is gated or malformed.
	waiting, placed map[types.UID]*member
	// shrunk is when a placed member was last deleted, and torn since when a launch has left the group partly bound.
	shrunk, torn time.Time
	// finished counts members that have succeeded, as of a look since the last arrival. The next is due at countAt.
	finished, counts int
	countAt          time.Time

	launch *launch
	claim  *claim
	wait
}

// New returns groups that Attach must be called on.
func New(options Options) *Groups {
	s := &Groups{
		options: options, native: utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload), changed: bell.New(),
		groups: map[key]*group{}, tended: map[*group]struct{}{}, podGroups: map[key]podGroup{}, cycles: map[types.UID]*cycle{},
	}
	s.claims.Store(new([]*claim))
	return s
}

// Attach wraps a scheduler's ways of choosing a node and of handling a failure.
func (s *Groups) Attach(upstream *scheduler.Scheduler) {
	s.upstream, s.choose = upstream, upstream.SchedulePod
	upstream.SchedulePod, upstream.FailureHandler = s.schedulePod, s.afterFailure(upstream.FailureHandler)
}

// Changed notes that a waiting group may fit now.
func (s *Groups) Changed() {
	if s.epoch.Add(1); s.busy.Load() {
		s.changed.Ring()
	}
}
