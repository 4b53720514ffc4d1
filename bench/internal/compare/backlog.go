package compare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// A Backlog is how a scheduler does with a full cluster and pods that wait.
type Backlog struct {
	Waiting int `json:"waiting"`
	// IdleCPUPercent is of one core, over IdleSeconds in which nothing changed.
	IdleSeconds    float64 `json:"idleSeconds"`
	IdleCPUPercent float64 `json:"idleCPUPercent"`
	// RefillMilliseconds has, in rising order, the times from asking to delete a pod to seeing another on its node.
	RefillMilliseconds []float64 `json:"refillMilliseconds"`
}

func (b *Backlog) write(out io.Writer, scheduler string) {
	times := b.RefillMilliseconds
	fmt.Fprintf(out, "\n%s with %d pods waiting: %.1f%% of a core over %.0f idle seconds; %d refills took %.0f ms at the median and %.0f ms at most\n",
		scheduler, b.Waiting, b.IdleCPUPercent, b.IdleSeconds, len(times), times[len(times)/2], times[len(times)-1])
}

// measureBacklog adds the changes that it causes to seen, for the audit.
func (c Contest) measureBacklog(ctx context.Context, a *arena, feed *Feed, seen *observation, w *workload.Workload) (*Backlog, error) {
	b := &Backlog{Waiting: len(w.Pods) - seen.bound()}
	victims := refillable(w, seen.changes)
	if len(victims) == 0 {
		return nil, errors.New("backlog needs a pod with cards that runs while another like it waits; add pods")
	}
	c.Display.Begin("leaving the scheduler alone for "+w.Backlog.Duration.String(), 0)
	before, err := a.subject.Read(false)
	if err != nil {
		return nil, err
	}
	started := time.Now()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(w.Backlog.Duration):
	}
	after, err := a.subject.Read(false)
	if err != nil {
		return nil, err
	}
	b.IdleSeconds = time.Since(started).Seconds()
	b.IdleCPUPercent = 100 * (after.CPU - before.CPU).Seconds() / b.IdleSeconds

	refills := min(w.Backlog.Refills, len(victims))
	c.Display.Begin("freeing cards", refills)
	for i := range refills {
		took, err := refill(ctx, a, feed, seen, victims[i*len(victims)/refills])
		if err != nil {
			return nil, err
		}
		b.RefillMilliseconds = append(b.RefillMilliseconds, milliseconds(took))
		c.Display.Step()
	}
	slices.Sort(b.RefillMilliseconds)
	return b, nil
}

// refillable returns running pods with cards, each with a waiting twin of its own, so that its room is sure to be
// wanted.
func refillable(w *workload.Workload, changes []Change) (victims []*corev1.Pod) {
	latest := map[string]*corev1.Pod{}
	for _, change := range changes {
		if latest[change.Pod.Name] = change.Pod; change.Deleted {
			delete(latest, change.Pod.Name)
		}
	}
	shape := func(p workload.Pod) string {
		return fmt.Sprintf("%p %v", p.Vendor, []int64{p.CPUMilli, p.MemoryMiB, p.Cards, p.CardMemoryMiB, p.CardCores}) + fmt.Sprint(p.Models, p.Quota, p.Claim)
	}
	waiting := map[string]int{}
	for _, p := range w.Pods {
		if pod := latest[p.Name]; pod != nil && pod.Spec.NodeName == "" {
			waiting[shape(p)]++
		}
	}
	for _, p := range w.Pods {
		if pod := latest[p.Name]; pod != nil && pod.Spec.NodeName != "" && !podutil.IsPodTerminal(pod) && p.Vendor != nil && waiting[shape(p)] > 0 {
			waiting[shape(p)]--
			victims = append(victims, pod)
		}
	}
	return victims
}

// refill deletes a pod, and returns once the cluster is quiet again.
func refill(ctx context.Context, a *arena, feed *Feed, seen *observation, victim *corev1.Pod) (took time.Duration, err error) {
	const quiet = 300 * time.Millisecond
	started := time.Now()
	if err := a.client.CoreV1().Pods(victim.Namespace).Delete(ctx, victim.Name, *metav1.NewDeleteOptions(0)); err != nil {
		return 0, err
	}
	for patience := stallTime; ; {
		change, err := feed.Next(ctx, patience)
		if errors.Is(err, ErrQuiet) && took > 0 {
			return took, nil
		} else if err != nil {
			return 0, fmt.Errorf("after pod %s left node %s: %w", victim.Name, victim.Spec.NodeName, err)
		}
		seen.changes = append(seen.changes, change)
		if pod := change.Pod; took == 0 && pod.UID != victim.UID && pod.Spec.NodeName == victim.Spec.NodeName {
			took, patience = time.Since(started), quiet
		}
	}
}
