// Package evict takes pods off their nodes, for whatever reason, and knows until when each is expected to have gone.
package evict

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
)

const (
	// Overstay is how long past its grace period a pod is still expected to go. After that it counts as stuck, by a
	// finalizer or on a dead node, and others are chosen.
	Overstay = time.Minute
	// longestGrace keeps a pod's owner from putting that off for ever.
	longestGrace = time.Hour
	// Reprieve is how long a pod whose eviction was refused is passed over.
	Reprieve = 30 * time.Second
)

// A Purpose is why pods are taken.
type Purpose struct {
	// metric is set for moves and the purposes of quotas, which go through the Eviction API and so never break a budget.
	metric string
	// condition is the reason of the DisruptionTarget that a pod gets before it is deleted.
	condition, event string
	// movedFor is set for a move.
	movedFor string
}

// The purposes.
var (
	Preempt = Purpose{condition: corev1.PodReasonPreemptionByScheduler, event: "Preempted"}
	Reclaim = Purpose{metric: "reclaim", event: "QuotaEviction"}
	Revoke  = Purpose{metric: "revoke", event: "QuotaEviction"}
	// Dissolve is for the members of a group that stays incomplete.
	Dissolve = Purpose{condition: "GroupIncomplete", event: "GroupIncomplete"}
)

// Options configures an Evictor.
type Options struct {
	Loop     *loop.Loop
	Client   kubernetes.Interface
	Recorder events.EventRecorder
	// MayAct returns an error while the scheduler must not write.
	MayAct func() error
	// ReclaimRate is in pods a second.
	ReclaimRate float64
	// MoveRate is in pods a minute.
	MoveRate int
	// Changed is called when a pod begins or ceases to be Leaving or Spared.
	Changed func(types.UID)
}

// An Evictor belongs to the loop, except for its metrics.
type Evictor struct {
	prometheus.Collector
	Options
	evictions *prometheus.CounterVec
	limiter   *rate.Limiter
	// Moves counts them, and moved has the times of the latest.
	Moves *prometheus.CounterVec
	moved []time.Time
	// chosen holds when each pod was, until it is gone or its eviction has failed.
	chosen map[types.UID]time.Time
	spared map[types.UID]bool
}

// New returns an evictor.
func New(options Options) *Evictor {
	evictions := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "inlay_quota_evictions_total", Help: "Pods evicted for quotas, or that would have been.",
	}, []string{"purpose", "result"})
	return &Evictor{
		Collector: evictions, Options: options, evictions: evictions, chosen: map[types.UID]time.Time{}, spared: map[types.UID]bool{},
		limiter: rate.NewLimiter(rate.Limit(options.ReclaimRate), max(1, int(options.ReclaimRate))),
		Moves: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "inlay_moves_total", Help: "Pods evicted to gather free cards for a waiting workload.",
		}, []string{"result"}),
	}
}

// Leaving reports whether a pod is terminating or has been chosen to.
func (e *Evictor) Leaving(pod *corev1.Pod) bool {
	_, chosen := e.chosen[pod.UID]
	return chosen || pod.DeletionTimestamp != nil
}

// Deadline returns when a pod will count as stuck, if it is leaving or were chosen now.
func (e *Evictor) Deadline(pod *corev1.Pod) time.Time {
	seconds := func(s *int64) time.Duration {
		const most = 1 << 32
		return time.Duration(min(*cmp.Or(s, new(int64)), most)) * time.Second
	}
	since, grace := cmp.Or(e.chosen[pod.UID], e.Loop.Now()), seconds(pod.Spec.TerminationGracePeriodSeconds)
	if pod.DeletionTimestamp != nil {
		grace = seconds(pod.DeletionGracePeriodSeconds)
		since = pod.DeletionTimestamp.Add(-grace)
	}
	return since.Add(min(grace, longestGrace) + Overstay)
}

// Spared reports whether a pod's eviction has just been refused.
func (e *Evictor) Spared(uid types.UID) bool { return e.spared[uid] }

// Forget is for a pod that is gone.
func (e *Evictor) Forget(uid types.UID) { delete(e.chosen, uid) }

// ReclaimAt returns when the rate next allows a reclaim, or zero if it does now.
func (e *Evictor) ReclaimAt() time.Time {
	now := e.Loop.Now()
	if missing := 1 - e.limiter.TokensAt(now); missing > 0 {
		return now.Add(time.Duration(missing/e.ReclaimRate*float64(time.Second)) + time.Millisecond)
	}
	return time.Time{}
}

// Previewed counts pods that a reclaim would have taken.
func (e *Evictor) Previewed(pods int) {
	e.evictions.WithLabelValues(Reclaim.metric, "previewed").Add(float64(pods))
}

// Evict makes pods Leaving at once and has them removed in the background. If one cannot be, those that remain stay,
// and failed is called.
func (e *Evictor) Evict(ctx context.Context, purpose Purpose, pods []*corev1.Pod, why string, failed func()) {
	for _, pod := range pods {
		e.chosen[pod.UID] = e.Loop.Now()
		if purpose == Reclaim {
			e.limiter.ReserveN(e.Loop.Now(), 1)
		} else if purpose.movedFor != "" {
			e.moved = append(e.moved, e.Loop.Now())
		}
	}
	for _, pod := range pods {
		e.Changed(pod.UID)
	}
	e.Loop.Go(func() {
		errs := e.removeAll(ctx, purpose, pods, why)
		if slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
			e.Loop.Post(func() { e.undo(ctx, purpose, pods, errs); failed() })
		}
	})
}

func (e *Evictor) undo(ctx context.Context, purpose Purpose, pods []*corev1.Pod, errs []error) {
	for i, pod := range pods {
		if errs[i] == nil {
			continue
		}
		delete(e.chosen, pod.UID)
		if !errors.Is(errs[i], errInVain) {
			klog.FromContext(ctx).Info("An eviction was refused", "pod", klog.KObj(pod), "cause", fmt.Sprint(errs[i]))
			e.count(purpose, "refused")
			e.spared[pod.UID] = true
			e.Loop.After(Reprieve, func() { delete(e.spared, pod.UID); e.Changed(pod.UID) })
		}
		e.Changed(pod.UID)
	}
}

func (e *Evictor) count(purpose Purpose, result string) {
	if purpose.movedFor != "" {
		e.Moves.WithLabelValues(result).Inc()
	} else if purpose.metric != "" {
		e.evictions.WithLabelValues(purpose.metric, result).Inc()
	}
}
