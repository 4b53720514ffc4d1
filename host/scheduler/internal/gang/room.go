package gang

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/preempt"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	reclaiming = abi.Purpose_PURPOSE_RECLAIM
	preempting = abi.Purpose_PURPOSE_PREEMPT
)

// makeRoom takes back what the group's quota has lent, or preempts, or keeps room from pods that overtake it, and adds
// to the verdict what it did. It does each only if all of the group then fits.
func (p *planner) makeRoom(ctx context.Context, v *verdict) error {
	now := time.Now()
	if p.held != nil && p.renew(ctx, v, now) {
		return nil
	}
	step, lower := quota.Nothing, false
	if p.mayEvict() {
		var note string
		if step, note = p.Books.NextStep(p.standing); step == quota.Hold {
			v.add("reclaim", note)
		}
		v.retryBy(p.standing.RetryAt())
		lower = step != quota.Hold && p.Ledger.HasPodBelow(p.priority) && p.Books.MayPreempt(p.standing)
	}
	mark, overdue := p.overdue(v, now)
	if step != quota.Search && !lower && !overdue {
		return nil
	}
	leaving, staying := p.tenants(now)
	for _, way := range []struct {
		open    bool
		purpose abi.Purpose
	}{{step == quota.Search, reclaiming}, {lower, preempting}} {
		if way.open {
			if begun, err := p.evict(ctx, v, way.purpose, leaving, staying); begun || err != nil {
				return err
			}
		}
	}
	if !overdue {
		return nil
	}
	return p.outwait(ctx, v, mark, leaving, staying)
}

func (v *verdict) add(kind, note string) {
	v.text, v.kind = v.text+". "+kind+": "+note, v.kind+"/"+kind
}

func (p *planner) mayEvict() bool {
	return p.upstream.Profiles[p.pods[0].Spec.SchedulerName].HasPostFilterPlugins() && !slices.ContainsFunc(p.pods, func(pod *corev1.Pod) bool {
		return pod.Spec.PreemptionPolicy != nil && *pod.Spec.PreemptionPolicy == corev1.PreemptNever
	})
}

// evict reports whether victims have been found and are going.
func (p *planner) evict(ctx context.Context, v *verdict, purpose abi.Purpose, leaving []unit, staying []tenant) (bool, error) {
	plan, gone, err := p.victims(ctx, purpose, leaving, staying)
	if plan == nil {
		return false, err
	}
	c := &claim{plan: plan, awaited: slices.Concat(gone...), kind: "preemption", owed: purpose == reclaiming}
	victims := objects(slices.DeleteFunc(slices.Clone(c.awaited), func(t tenant) bool { return t.leaving }))
	grace := int64(0)
	for _, t := range c.awaited {
		grace = max(grace, *cmp.Or(t.pod.Spec.TerminationGracePeriodSeconds, new(int64)))
	}
	const longestGrace = 24 * 60 * 60
	c.until = time.Now().Add(time.Duration(min(grace, longestGrace))*time.Second + overstay)
	failed := func() { p.expire(p.group, c) }
	switch {
	case len(victims) == 0:
		c.note = fmt.Sprintf("waiting for %d pods that are ending", len(c.awaited))
	case purpose == reclaiming:
		var begun bool
		c.kind = "reclaim"
		if begun, c.note = p.Books.ReclaimAll(ctx, p.standing, p.group.key.String(), victims, failed); !begun {
			v.add(c.kind, c.note)
			return false, nil
		}
	default:
		c.note = fmt.Sprintf("evicting %d less important pods", len(victims))
		go func() {
			if !p.remove(ctx, victims, corev1.PodReasonPreemptionByScheduler, "Preempted", "Preempted by group "+p.group.key.String()) {
				failed()
			}
		}()
	}
	p.keep(c, v)
	return true, nil
}

// victims asks the quota plugin who may be taken, and then who of those may all be.
func (p *planner) victims(ctx context.Context, purpose abi.Purpose, leaving []unit, staying []tenant) (*plan, []unit, error) {
	want := quota.Want{
		Purpose: purpose, Lacking: []string{string(corev1.ResourceCPU), string(corev1.ResourceMemory)},
		Cards: slices.ContainsFunc(p.orders[0], func(pod *ledger.Pod) bool { return len(pod.Requests) > 0 }),
	}
	eligible := slices.DeleteFunc(objects(staying), func(pod *corev1.Pod) bool { return purpose == preempting && p.outranked(pod) })
	if purpose == preempting && !p.standing.Confined() {
		if p.standing == nil {
			eligible = p.Books.Uncounted(eligible)
		}
		slices.SortStableFunc(eligible, func(a, b *corev1.Pod) int {
			return cmp.Or(cmp.Compare(corev1helpers.PodPriority(a), corev1helpers.PodPriority(b)),
				schedutil.GetPodStartTime(b).Compare(schedutil.GetPodStartTime(a).Time))
		})
		return p.fewest(ctx, slices.Concat(leaving, p.units(purpose, eligible, staying)))
	}
	eligible, together, err := p.Books.Victims(p.standing, want, eligible)
	if err != nil {
		return nil, nil, err
	}
	plan, gone, err := p.fewest(ctx, slices.Concat(leaving, p.units(purpose, eligible, staying)))
	if plan == nil || len(together) == len(eligible) {
		return plan, gone, err
	}
	// A quota that has borrowed for part of a group can give that back only with the rest, so a group counts as one pod.
	var heads []*corev1.Pod
	for _, u := range gone {
		if !u[0].leaving {
			heads = append(heads, u[0].pod)
		}
	}
	if _, chosen, err := p.Books.Victims(p.standing, want, heads); err == nil && len(chosen) == len(heads) {
		return plan, gone, nil
	}
	return p.fewest(ctx, slices.Concat(leaving, p.units(purpose, together, staying)))
}

func (p *planner) outranked(by *corev1.Pod) bool { return corev1helpers.PodPriority(by) >= p.priority }

// units gives each pod its companions. Those that would break a disruption budget come last, and are never reclaimed.
func (p *planner) units(purpose abi.Purpose, pods []*corev1.Pod, staying []tenant) []unit {
	free := make(map[types.UID]tenant, len(staying))
	for _, t := range staying {
		free[t.pod.UID] = t
	}
	var units []unit
	var members [][]*corev1.Pod
	for _, pod := range pods {
		if free[pod.UID].pod == nil {
			continue
		}
		var u unit
		companions := p.Companions(pod)
		for _, member := range append([]*corev1.Pod{pod}, companions...) {
			if t, untaken := free[member.UID]; untaken {
				u = append(u, t)
				delete(free, member.UID)
			}
		}
		if companions == nil || p.Books.MayTakeAll(p.standing, purpose, companions) && (purpose == reclaiming || !slices.ContainsFunc(companions, p.outranked)) {
			units, members = append(units, u), append(members, objects(u))
		}
	}
	budgets, _ := p.options.Budgets.List(labels.Everything()) // A cache's List does not fail.
	var harmless, violating []unit
	for i, violations := range preempt.Violations(members, budgets) {
		if violations == 0 {
			harmless = append(harmless, units[i])
		} else if purpose == preempting {
			violating = append(violating, units[i])
		}
	}
	return append(harmless, violating...)
}
