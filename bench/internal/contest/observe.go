package contest

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

const (
	// settleTime is how long refused pods must stay refused, with nothing left to finish, for a run to be over.
	settleTime = 2 * time.Second
	// stallTime is how long a run may go without any change.
	stallTime = 2 * time.Minute
)

// A Feed is every change to a cluster's pods from the moment it was opened.
type Feed struct {
	client  kubernetes.Interface
	version string
	watcher watch.Interface
}

// OpenFeed returns a feed that ends with ctx.
func OpenFeed(ctx context.Context, client kubernetes.Interface) (*Feed, error) {
	list, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, err
	}
	f := &Feed{client: client, version: list.ResourceVersion}
	return f, f.connect(ctx)
}

func (f *Feed) connect(ctx context.Context) (err error) {
	f.watcher, err = f.client.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{ResourceVersion: f.version})
	return err
}

// A Change is a version of a pod.
type Change struct {
	Pod     *corev1.Pod
	Deleted bool
}

// ErrQuiet is Next's error when nothing changes in time.
var ErrQuiet = errors.New("no pod changed")

// Next waits for the next change.
func (f *Feed) Next(ctx context.Context, patience time.Duration) (Change, error) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-timer.C:
			return Change{}, fmt.Errorf("%w for %v", ErrQuiet, patience)
		case event, open := <-f.watcher.ResultChan():
			pod, isPod := event.Object.(*corev1.Pod)
			switch {
			case isPod:
				f.version = pod.ResourceVersion
				return Change{pod, event.Type == watch.Deleted}, nil
			case ctx.Err() != nil:
			case open:
				return Change{}, fmt.Errorf("watching pods: %w", apierrors.FromObject(event.Object))
			default: // The API server drops a watcher that falls behind.
				if err := f.connect(ctx); err != nil {
					return Change{}, err
				}
			}
		}
	}
	return Change{}, context.Cause(ctx)
}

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
	if run.StartSeconds = first.Sub(started).Seconds(); last.After(first) {
		run.PodsPerSecond = float64(o.bound()-1) / last.Sub(first).Seconds()
	}
}

// observe follows a run until every pod is bound or refused, and every pod that ends by itself has.
func observe(ctx context.Context, feed *Feed, pods int, step func()) (*observation, error) {
	o := &observation{}
	type state struct{ decided, bound, running bool }
	states := make(map[types.UID]state, pods)
	decided, running := 0, 0
	for o.bound() < pods || running > 0 {
		settling := decided == pods && running == 0
		patience := stallTime
		if settling {
			patience = settleTime
		}
		change, err := feed.Next(ctx, patience)
		if errors.Is(err, ErrQuiet) && settling {
			break
		} else if err != nil {
			return nil, fmt.Errorf("after %d of %d pods: %w", decided, pods, err)
		}
		now, pod := time.Now(), change.Pod
		o.changes = append(o.changes, change)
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
