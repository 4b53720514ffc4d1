package core

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queuepolicy"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/usage"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// This file tells the queue policy and the usage meter what waits and what runs.

// A record follows a workload from its arrival until it ends or begins to leave. It has the workload's ID.
type record struct {
	*queuepolicy.Record
	// start is zero until it runs.
	start time.Time
}

// track makes a workload's record exist or end, and notes when it starts. pod is one of those that are placed, if any is.
func (c *Core) track(id string, exists bool, placed *corev1.Pod, evicted bool) {
	r, now := c.records[id], c.Loop.Now()
	if r != nil && (!exists || placed == nil && !r.start.IsZero()) {
		var ran time.Duration
		if !r.start.IsZero() && !exists {
			ran = max(now.Sub(r.start), time.Second)
		}
		c.Policy.End(r.Record, ran, evicted)
		delete(c.records, id)
		r = nil
	}
	if exists && r == nil {
		r = &record{Record: c.Policy.Add(id)}
		c.records[id] = r
	}
	if exists && placed != nil && r.start.IsZero() {
		r.start = now
		if placed.Status.StartTime != nil && placed.Status.StartTime.Time.Before(now) {
			r.start = placed.Status.StartTime.Time
		}
		// A start takes room, and so lets nobody else in, but a user's plugin may hold others back for it.
		c.Policy.Changed(r.Record, c.Policy.Amended())
	}
}

// restate has the policy told of a workload again.
func (c *Core) restate(w *workload) {
	if r := c.records[w.ID]; r != nil {
		c.Policy.Changed(r.Record, true)
	}
}

// decision returns the one in force on a workload, or nil, whose getters give zeros.
func (c *Core) decision(id string) *abi.Decision {
	if r := c.records[id]; r != nil {
		return r.Decision
	}
	return nil
}

// decisionOn returns the one on a placed pod or its group.
func (c *Core) decisionOn(pod *corev1.Pod) *abi.Decision {
	if g := c.Groups.Of(pod.UID); g != nil {
		return c.decision(groupID(g))
	}
	return c.decision(string(pod.UID))
}

// Describe implements queuepolicy.Host.
func (c *Core) Describe(r *queuepolicy.Record) (*abi.Workload, *corev1.Pod) {
	facts, w := &abi.Workload{}, c.workloads[r.Key]
	pods := []*corev1.Pod{c.Latest[types.UID(r.Key)]}
	waits := w != nil && w.abort == nil
	if w != nil && w.group != nil {
		_, waiting := w.group.Counts()
		pods, waits = w.group.Placed(), waits && waiting > 0 && !w.alone
		if waits || len(pods) == 0 {
			pods = w.group.Waiting()[:min(waiting, max(1, w.group.Size()-len(pods)))]
		}
	}
	if waits {
		facts.Obstacle, facts.ExpectedStart = cmp.Or(w.obstacle, abi.Obstacle_OBSTACLE_UNTRIED), w.expectedStart
	}
	if start := c.records[r.Key].start; !start.IsZero() {
		facts.Start = start.Unix()
	}
	first := pods[0]
	facts.Team, facts.Pods = usage.Team(c.Quotas.QuotaOf(first), first.Namespace), int32(len(pods))
	facts.Priority, facts.Arrival = corev1helpers.PodPriority(first), first.CreationTimestamp.Unix()
	facts.Service = cmp.Or(first.Spec.RestartPolicy, corev1.RestartPolicyAlways) == corev1.RestartPolicyAlways
	if owner := metav1.GetControllerOfNoCopy(first); owner != nil {
		facts.Owner = hash([]byte(owner.UID))
	}
	stated := true
	for i, object := range pods {
		var pod *ledger.Pod
		if held := c.Ledger.PlacedPod(object.UID); held != nil {
			pod, facts.GpuMilli = held.Pod, facts.GpuMilli+held.Cost.Milli
		} else {
			pod, _ = c.Ledger.Describe(object) // A malformed pod is refused in its turn.
			facts.GpuMilli += pod.LeastCost().Milli
		}
		limit, _ := podgroup.RunTime(object) // A malformed annotation states nothing.
		facts.CpuMilli, facts.MemoryBytes, facts.Priority = facts.CpuMilli+pod.CPUMilli, facts.MemoryBytes+pod.MemoryBytes, min(facts.Priority, pod.Priority)
		facts.LimitSeconds, stated = max(facts.LimitSeconds, int64(limit.Seconds())), stated && limit > 0
		if i == 0 || facts.Pool == 0 {
			facts.Pool = poolOf(pod)
		}
	}
	if !stated {
		facts.LimitSeconds = 0
	}
	return facts, first
}

func hash(data []byte) uint64 {
	h := fnv.New64a()
	h.Write(data)
	return h.Sum64()
}

// poolOf is 0 for a pod that wants no cards and may go anywhere.
func poolOf(pod *ledger.Pod) uint64 {
	spec := &pod.Object().Spec
	where := corev1.PodSpec{NodeSelector: spec.NodeSelector}
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		where.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
		}}
	}
	var key []byte
	if len(where.NodeSelector) > 0 || where.Affinity != nil {
		key, _ = where.Marshal() // It has no field that can fail to encode.
	}
	if len(pod.Requests) > 0 {
		request := pod.Requests[0]
		key = fmt.Append(key, request.Vendor, request.UseModels, request.AvoidModels)
	}
	if key == nil {
		return 0
	}
	return hash(key)
}

// DescribeTeam implements queuepolicy.Host.
func (c *Core) DescribeTeam(name string, since time.Time) *abi.Team {
	team := c.Quotas.Team(name)
	team.Usage = c.Meter.Days(name, since)
	return team
}

// Capacity implements queuepolicy.Host.
func (c *Core) Capacity() int64 { return c.Ledger.Capacity() }

// Weighted implements queuepolicy.Host.
func (c *Core) Weighted(team string, factor float64) { c.Quotas.SetWeightFactor(team, factor) }

// A charge is what the meter has been told of a pod.
type charge struct {
	quota   string
	holding *ledger.PlacedPod
}

// meter counts what a bound pod holds.
func (c *Core) meter(uid types.UID) {
	pod, held := c.Latest[uid], c.Ledger.PlacedPod(uid)
	if pod == nil || held == nil || held.Cost.Milli == 0 || pod.Spec.NodeName == "" {
		return
	}
	if now := (charge{c.Quotas.QuotaOf(pod), held}); now != c.charges[pod.UID] {
		c.charges[pod.UID] = now
		c.Meter.Set(pod, now.quota, held.Cost.MilliByModel())
	}
}

// QuotasChanged notes that their terms have. Pods may have moved to another quota, which is looked at soon, since quotas
// tend to come in batches.
func (c *Core) QuotasChanged() {
	c.Changed()
	if !c.teamsDue.Pending() {
		c.Loop.Set(&c.teamsDue, c.Loop.Now().Add(time.Second), c.regroupTeams)
	}
}

func (c *Core) regroupTeams() {
	c.Loop.Stop(&c.teamsDue)
	c.Policy.SetQuotas(c.Quotas.Names())
	c.refileNoticed()
	for _, uid := range slices.Sorted(maps.Keys(c.Latest)) {
		pod := c.Latest[uid]
		c.meter(uid)
		c.noteMovable(pod)
		r := c.records[string(uid)]
		if g := c.Groups.Of(uid); r == nil && g != nil {
			r = c.records[groupID(g)]
		}
		if r != nil && r.Facts().GetTeam() != usage.Team(c.Quotas.QuotaOf(pod), pod.Namespace) {
			c.Policy.Changed(r.Record, true)
		}
	}
}
