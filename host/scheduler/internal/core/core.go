// Package core is the scheduler's middle. It follows the cluster, takes one workload after another from the queue, tries
// each in a transaction, and acts on the result: a start, a reservation with its evictions, or a wait.
//
// All of it belongs to the loop. A pod is a workload of one, and takes the same path as a group.
package core

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/bind"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/claims"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/declared"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/evict"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/group"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queue"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queuepolicy"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/usage"
)

// A ReclaimMode says whether lent capacity is taken back.
type ReclaimMode string

// The modes. Preview writes an event for what On would do.
const (
	Off     ReclaimMode = "off"
	Preview ReclaimMode = "preview"
	On      ReclaimMode = "on"
)

// Options configures a Core.
type Options struct {
	Loop   *loop.Loop
	Client kubernetes.Interface
	// Custom may be nil.
	Custom   dynamic.Interface
	Recorder events.EventRecorder
	HandOver *bind.HandOver
	Meter    *usage.Meter
	// WatchedClaims may be ahead of what the core has been told.
	WatchedClaims resourcelisters.ResourceClaimLister
	// MayAct returns an error while the scheduler must not write.
	MayAct func() error

	Reclaim ReclaimMode
	// ReclaimDelay is how long a workload waits for room to come by itself, and ReclaimRate bounds evictions a second.
	ReclaimDelay time.Duration
	ReclaimRate  float64
	// MoveRate bounds the pods moved in a minute.
	MoveRate int
	// GroupTimeout is how long a group may stay incomplete.
	GroupTimeout time.Duration
	// A pod whose attempt ends in an error waits for FirstBackOff, doubling to LongestBackOff.
	FirstBackOff, LongestBackOff time.Duration
	// LongestWait, unless 0, is after how long a workload is tried again though nothing is known to have changed.
	LongestWait time.Duration
}

// A Core places nothing until Lead.
type Core struct {
	Options
	txn.Cluster
	Policy *queuepolicy.Policy
	Owners *declared.Owners
	Phases *declared.Phases
	// ctx is the scheduler's lifetime, which the work that an attempt begins must have too.
	ctx     context.Context
	leading bool
	paused  timer.Timer

	queue     *queue.Queue[*refusal]
	workloads map[string]*workload
	records   map[string]*record
	charges   map[types.UID]charge
	notices   map[types.UID]*notice
	// syncDue and teamsDue are for telling the policy what can wait.
	syncDue, teamsDue timer.Timer
	// counted holds the waiting pods that are part of the plugins' mix, and gated those that may not be tried yet.
	counted, gated sets.Set[types.UID]
	published      framework.Pending

	movable movableIndex
	// places are by the controller of the pods that were moved.
	places map[types.UID][]*place

	standIns map[claims.Key]*corev1.Pod
	// claimsEpoch is as of when the waiting pods were last described, and redescribing is set while that is due.
	claimsEpoch  uint64
	redescribing bool

	// nodesFreed counts the calls of NodeFreed.
	nodesFreed uint64

	// These are as of when the quotas' refusals were last looked at again.
	quotaTerms, quotaUse uint64
	quotasDue            timer.Timer
}

// New completes a cluster that has all but its groups, reservations, evictor and pods. The ledger must tell NodeFreed and
// NamespaceFreed.
func New(ctx context.Context, options Options, cluster txn.Cluster) *Core {
	c := &Core{
		Options: options, Cluster: cluster, ctx: ctx, queue: queue.New[*refusal](&options.Loop.Timers),
		workloads: map[string]*workload{}, records: map[string]*record{}, charges: map[types.UID]charge{}, standIns: map[claims.Key]*corev1.Pod{},
		counted: sets.New[types.UID](), gated: sets.New[types.UID](), notices: map[types.UID]*notice{},
	}
	c.Clock, c.Groups, c.Latest = c.Loop, group.New(c.Loop), map[types.UID]*corev1.Pod{}
	c.Reservations = reservation.NewTable(&c.Loop.Timers, c.roomReleased, c.reservationExpired)
	c.Owners = declared.NewOwners(ctx, c.Loop, c.Custom, c.Vendors, func(pods []types.UID) { c.refile(pods...) })
	c.Phases = declared.NewPhases(c.Owners, c.Framework.Served.Has, c.MayAct)
	c.Policy = queuepolicy.New(c, &c.Loop.Timers, c.Meter)
	c.Evictor = evict.New(evict.Options{
		Loop: c.Loop, Client: c.Client, Recorder: c.Recorder, MayAct: c.MayAct, ReclaimRate: c.ReclaimRate, MoveRate: c.MoveRate,
		Changed: c.evictionChanged,
	})
	return c
}

// Lead is for when the whole cluster has been read. An earlier scheduler's reservations are not stored anywhere, so their
// owners go first, find their victims terminating, and keep the same room again.
func (c *Core) Lead() {
	c.leading = true
	c.Phases.Lead()
	c.regroupTeams()
	for _, id := range slices.Sorted(maps.Keys(c.workloads)) {
		w := c.workloads[id]
		if w.group != nil {
			c.Loop.Stop(&w.letGo)
			c.watchIncomplete(w)
		}
		if w.Queued() && c.mayHaveHadRoom(w) {
			w.restored = true
			c.enqueue(w)
		}
	}
	if interval := c.Quotas.RevokeInterval(); interval > 0 {
		c.revoke(interval)
	}
}

// Work makes one attempt, and reports whether there was any to make.
func (c *Core) Work() bool {
	const poll = 20 * time.Millisecond
	if !c.leading || c.HandOver.Writer.Full() {
		return false
	}
	if c.queue.Empty() {
		if c.Policy.Due() && !c.syncDue.Pending() {
			c.Loop.Set(&c.syncDue, c.Loop.Now().Add(time.Second), c.Policy.Sync)
		}
		return false
	}
	if err := c.MayAct(); err != nil {
		if !c.paused.Pending() {
			klog.FromContext(c.ctx).V(2).Info("Placing no pod for now", "cause", err)
			c.Loop.Set(&c.paused, c.Loop.Now().Add(poll), func() {})
		}
		return false
	}
	if c.Policy.Urgent() {
		c.Policy.Sync()
	}
	c.recheckQuotas()
	if next := c.queue.Pop(); next != nil {
		c.attempt(c.workloads[next.ID])
		return true
	}
	defer c.Policy.Sync()
	return c.Policy.Due()
}

// recheckQuotas wakes the workloads whose quota would now answer otherwise, in at most about a tenth of the loop's time.
func (c *Core) recheckQuotas() {
	const longestRest = 500 * time.Millisecond
	if c.quotasDue.Pending() {
		return
	}
	started := c.Loop.Now()
	terms, use := c.Quotas.Changes()
	switch {
	case terms != c.quotaTerms:
		c.queue.NotifyAll()
	case use != c.quotaUse && c.queue.Awaits(quotaTopic):
		c.queue.NotifyBatch(quotaTopic, func(refusals []*refusal) []bool {
			admissions := make([]*quota.Admission, len(refusals))
			for i, r := range refusals {
				admissions[i] = r.admission
			}
			return c.Quotas.Outdated(admissions)
		})
	default:
		return
	}
	c.quotaTerms, c.quotaUse = terms, use
	if rest := min(9*c.Loop.Since(started), longestRest); rest > 0 {
		c.Loop.Set(&c.quotasDue, started.Add(rest), func() {})
	}
}

// Pending counts the waiting pods.
func (c *Core) Pending() (p framework.Pending) {
	p.Active, p.Backoff, p.Unschedulable = c.queue.Counts()
	p.Gated = len(c.gated)
	return p
}

// PublishPending brings kube-scheduler's gauges of waiting and cached pods up to date.
func (c *Core) PublishPending() {
	pending := c.Pending()
	pending.Publish(c.published)
	c.published = pending
	if pending.Active == 0 {
		c.Framework.CatchUp(c.ctx)
	}
}

// backOff returns the pause after so many failures in a row.
func backOff(first, longest time.Duration, failures int) (pause time.Duration) {
	const enough = 32
	steps := wait.Backoff{Duration: first, Factor: 2, Cap: longest, Steps: math.MaxInt}
	for range min(failures, enough) {
		pause = steps.Step()
	}
	return pause
}
