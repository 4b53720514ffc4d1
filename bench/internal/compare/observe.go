package compare

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

const (
	// settleTime is how long refused pods must stay refused, with nothing left to finish, for a run to be over.
	settleTime = 2 * time.Second
	// preemptorTime takes its place where pods have priorities. kube-scheduler backs off from a preemptor for up to ten seconds.
	preemptorTime = 12 * time.Second
	// stallTime is how long a run may go without any change.
	stallTime = 2 * time.Minute
)

// Refused reports whether the scheduler has found no node, or no room in its quota, for a pod. If it failed
// instead, that is the error.
func Refused(pod *corev1.Pod) (bool, error) {
	_, condition := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled)
	if pod.Spec.NodeName != "" || condition == nil || condition.Status != corev1.ConditionFalse {
		return false, nil
	}
	if condition.Reason == corev1.PodReasonSchedulerError {
		return false, fmt.Errorf("pod %s: %s", pod.Name, condition.Message)
	}
	return true, nil
}

// An observation is what was seen of one run.
type observation struct {
	changes  []Change
	finished int
	// bindings has the time at which each was seen.
	bindings []time.Time
	// firstEviction is zero unless a pod that ran at the start has gone.
	firstEviction time.Time
}

func (o *observation) bound() int { return len(o.bindings) }

// time fills in a run's speed and waits.
func (o *observation) time(run *Run, started time.Time) {
	if o.bound() == 0 {
		return
	}
	for _, at := range o.bindings {
		run.Waits = append(run.Waits, at.Sub(started))
	}
	first, last := o.bindings[0], o.bindings[o.bound()-1]
	run.StartSeconds = first.Sub(started).Seconds()
	// A scheduler that evicts for all pods before it binds any has not been quick.
	if !o.firstEviction.IsZero() && o.firstEviction.Before(first) {
		first = o.firstEviction
	}
	if last.After(first) {
		run.PodsPerSecond = float64(o.bound()-1) / last.Sub(first).Seconds()
	}
}

// observe follows a run until every pod is bound or refused, and every pod that ends by itself has.
func observe(ctx context.Context, feed *Feed, w *workload.Workload, before []corev1.Pod, step func()) (*observation, error) {
	o, pods, settle := &observation{}, len(w.Pods), settleTime
	if len(w.PriorityClasses()) > 0 {
		settle = preemptorTime
	}
	ranBefore := sets.New[types.UID]()
	for i := range before {
		ranBefore.Insert(before[i].UID)
	}
	type state struct{ decided, bound, running bool }
	states := make(map[types.UID]state, pods)
	decided, running := 0, 0
	for o.bound() < pods || running > 0 {
		settling := decided == pods && running == 0
		patience := stallTime
		if settling {
			patience = settle
		}
		change, err := feed.Next(ctx, patience)
		if errors.Is(err, ErrQuiet) && settling {
			break
		} else if err != nil {
			return nil, fmt.Errorf("after %d of %d pods: %w", decided, pods, err)
		}
		now, pod := time.Now(), change.Pod
		o.changes = append(o.changes, change)
		if ranBefore.Has(pod.UID) {
			if change.Deleted && o.firstEviction.IsZero() {
				o.firstEviction = now
			}
			continue
		}
		refused, err := Refused(pod)
		if err != nil {
			return nil, err
		}
		was := states[pod.UID]
		is := state{bound: pod.Spec.NodeName != "", decided: was.decided || refused || pod.Spec.NodeName != ""}
		is.running = is.bound && pod.Annotations[workload.RunForKey] != "" && !podutil.IsPodTerminal(pod) && !change.Deleted
		states[pod.UID] = is
		if is.decided && !was.decided {
			decided++
			step()
		}
		if is.bound && !was.bound {
			o.bindings = append(o.bindings, now)
		}
		if is.running && !was.running {
			running++
		} else if was.running && !is.running {
			running--
			o.finished++
		}
	}
	return o, nil
}
