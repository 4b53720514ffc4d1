package dashboard

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

// askQueue waits long for its answer, because a question that no scheduler takes stays in the cluster.
func (d *Dashboard) askQueue(ctx context.Context) (*explanation.Queue, time.Duration, error) {
	queue, err := explanation.Through(d.Dynamic, metav1.NamespaceDefault, time.Hour).Queue(ctx, true)
	if err != nil {
		return nil, 30 * time.Second, err
	}
	// The answer passes through etcd, so a long one is asked for less often.
	return queue, 3*time.Second + time.Duration(len(queue.Workloads))*10*time.Millisecond, nil
}

// A workload is a waiting pod, or the waiting pods of a group.
type workload struct {
	Name string `json:"name"`
	// Pod is the oldest of its Pods.
	Pod   string    `json:"pod"`
	Pods  int       `json:"pods"`
	Since time.Time `json:"since,omitzero"`
	Wants string    `json:"wants"`
	Quota string    `json:"quota"`
	reason

	// The rest is the scheduler's answer. Place is 0 for a workload that it did not list.
	Place         int          `json:"place"`
	Policy        string       `json:"policy,omitempty"`
	ExpectedStart *metav1.Time `json:"expectedStart,omitempty"`
	RoomKept      bool         `json:"roomKept,omitempty"`
	KeptOn        []string     `json:"keptOn,omitempty"`

	members []*pod
}

// workloads lists the pods that wait now, in the order of the scheduler's last answer, and then by age.
func (c *cluster) workloads(queue *explanation.Queue) (all []*workload) {
	waiters, listed := map[string]*explanation.Waiter{}, map[*explanation.Waiter]*workload{}
	for i := 0; queue != nil && i < len(queue.Workloads); i++ {
		waiter := &queue.Workloads[i]
		if waiter.Members == nil {
			waiters[waiter.Namespace+"/"+waiter.Name] = waiter
		}
		for _, member := range waiter.Members {
			waiters[waiter.Namespace+"/"+member] = waiter
		}
	}
	for _, p := range c.pods {
		waiter := waiters[p.name]
		switch w := listed[waiter]; {
		case p.Summary == "":
		case w != nil:
			w.members = append(w.members, p)
		default:
			w = &workload{Name: p.name, Pod: p.name, Since: p.since, Wants: p.wants, Quota: c.quotaOf(p), reason: p.reason, members: []*pod{p}}
			all = append(all, w)
			if waiter != nil {
				w.Name, listed[waiter] = clip(waiter.Namespace+"/"+waiter.Name), w
			}
		}
	}
	for _, w := range all {
		w.Pods = len(w.members)
		alike := !slices.ContainsFunc(w.members, func(p *pod) bool { return p.wants != w.Wants })
		if !alike {
			w.Wants = ""
		} else if w.Pods > 1 && w.Wants != "" {
			w.Wants += " each"
		}
		if waiter := waiters[w.Pod]; waiter != nil {
			w.Place, w.Policy, w.ExpectedStart, w.RoomKept, w.KeptOn = waiter.Position, clip(waiter.PolicyReason), waiter.ExpectedStart, waiter.RoomKept, waiter.KeptOn
			if w.Wants == "" && waiter.GPUMilli > 0 {
				w.Wants = cards(waiter.GPUMilli)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *workload) int {
		return cmp.Compare(cmp.Or(a.Place, math.MaxInt), cmp.Or(b.Place, math.MaxInt))
	})
	return all
}

func (w *workload) matches(matches func(string) bool) bool {
	return matches(w.Name) || matches(w.Quota) || matches(w.Wants) || matches(w.Summary) || matches(w.Details) ||
		slices.ContainsFunc(w.members, func(p *pod) bool { return matches(p.name) })
}

// queueNote says why no workload has a place, or is "".
func queueNote(a answer[*explanation.Queue]) string {
	switch {
	case a.overdue:
		return "Inlay's scheduler does not answer, so places and kept room are unknown. Check that it runs, with inlayctl doctor."
	case a.err != nil:
		return clip("Places and kept room are unknown, because " + a.err.Error() + ".")
	}
	return ""
}
