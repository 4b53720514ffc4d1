package core

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/evict"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/group"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A groupState is what a workload has besides if it is a group.
type groupState struct {
	// owned is set if Inlay places its pods. It never lets go of another scheduler's.
	owned bool
	// alone is set while it is whole, and each waiting member is a workload of its own.
	alone bool
	// told is the kind of refusal that its waiting members have been given, but for those in untold.
	told   string
	untold []types.UID
	// evicted is set if Inlay evicted the member that left last.
	evicted bool
	// changes counts those to its members.
	changes int

	// finishing is set once it is known to be incomplete because members have succeeded.
	finishing bool
	// count is for the next look at how many have, and counts says how many there have been since it last changed.
	count  timer.Timer
	counts int
	letGo  timer.Timer
}

func groupID(g *group.Group) string { return "group/" + g.Key.ID() }

// join records a member. changed says that this is more than a newer version of it.
func (c *Core) join(d *podgroup.Declaration, pod *corev1.Pod, node string, changed bool) *group.Group {
	g, restated := c.Groups.Set(d, pod, node)
	if !changed && !restated {
		return g
	}
	w := c.workloads[groupID(g)]
	if w == nil {
		w = &workload{group: g}
		w.ID = groupID(g)
		c.workloads[w.ID] = w
	}
	w.owned = w.owned || c.Framework.Owns(pod)
	if node == "" && !w.alone {
		w.untold = append(w.untold, pod.UID)
	}
	c.groupChanged(g)
	if node != "" {
		c.Policy.Changed(c.records[w.ID].Record, false)
	}
	return g
}

// leave takes a pod out of its group. deleted says that it did not end by itself.
func (c *Core) leave(g *group.Group, pod *corev1.Pod, deleted bool) {
	w, held := c.workloads[groupID(g)], c.Ledger.PlacedPod(pod.UID)
	c.Groups.Remove(pod.UID, deleted)
	if w.abort != nil && held != nil && pod.Spec.NodeName == "" {
		w.abort(fmt.Errorf("pod %s left the group", pod.Name))
	}
	// Inlay evicts no member that its group needs without evicting all.
	w.evicted = c.Evictor.Leaving(pod) && pod.DeletionTimestamp == nil
	if held != nil && g.Incomplete() && w.owned && !w.finishing && !w.evicted {
		room := reservation.Room{Node: held.Node, Pod: held.Pod, Cost: held.Cost}
		if r := c.Reservations.Of(w.ID); r == nil {
			owner := c.ofGroup(g, []*corev1.Pod{pod}).Owner
			owner.Quota = c.Quotas.QuotaOf(pod)
			c.Reservations.Put(&reservation.Reservation{
				Owner: owner, Reason: reservation.Replacement, Rooms: []reservation.Room{room}, Until: c.Loop.Now().Add(c.GroupTimeout),
			})
		} else if r.Reason == reservation.Replacement {
			c.Reservations.Extend(r, room)
		}
	}
	c.groupChanged(g)
}

// groupChanged queues a group, or else its waiting members one by one.
func (c *Core) groupChanged(g *group.Group) {
	w := c.workloads[groupID(g)]
	c.track(w.ID, !g.Empty(), g.AnyPlaced(), w.evicted)
	c.reportPhase(w)
	if g.Empty() {
		c.drop(w)
		return
	}
	w.changes, w.counts = w.changes+1, 0
	if w.abort != nil {
		return
	}
	if w.alone != g.Whole() {
		if w.obstacle != 0 {
			c.restate(w)
		}
		w.alone, w.waitState, w.told, w.untold = g.Whole(), waitState{}, "", nil
		for _, pod := range g.Waiting() {
			c.drop(c.workloads[string(pod.UID)])
			c.track(string(pod.UID), w.alone, nil, false)
			if w.alone {
				c.enqueue(c.newPodWorkload(pod))
			}
		}
	}
	c.watchIncomplete(w)
	if placed, waiting := g.Counts(); waiting > 0 && !w.alone {
		// The policy need not hear of each member that comes before there are enough.
		if placed > 0 || waiting >= g.Size() {
			w.obstacle = abi.Obstacle_OBSTACLE_UNTRIED
			c.restate(w)
		}
		c.enqueue(w)
		return
	}
	c.queue.Remove(&w.Entry)
	c.releaseRoom(w)
	if w.obstacle != 0 {
		c.restate(w)
	}
	w.waitState, w.told, w.untold = waitState{}, "", nil
}

// releaseRoom ends a workload's reservation, unless that is for a member which has yet to be made.
func (c *Core) releaseRoom(w *workload) {
	if r := c.Reservations.Of(w.ID); r != nil && (r.Reason != reservation.Replacement || !w.group.Incomplete() || w.finishing) {
		c.Reservations.Release(w.ID)
	}
}

// watchIncomplete bounds how long a group holds cards that it cannot use.
func (c *Core) watchIncomplete(w *workload) {
	g := w.group
	w.finishing = w.finishing && g.Incomplete()
	if r := c.Reservations.Of(w.ID); r != nil && r.Reason == reservation.Replacement {
		c.releaseRoom(w)
	}
	if g.Incomplete() && w.owned && !w.finishing && !w.count.Pending() {
		c.countAt(w, c.Loop.Now().Add(group.SettleTime))
	}
	if !g.Broken() || !w.owned || w.finishing {
		c.Loop.Stop(&w.letGo)
	} else if !w.letGo.Pending() {
		c.Loop.Set(&w.letGo, c.Loop.Now().Add(c.GroupTimeout), func() { c.letGo(w) })
	}
}

// letGo deletes what is left of a group that has not become whole, so that it waits again as a whole.
func (c *Core) letGo(w *workload) {
	again := func(at time.Time) { c.Loop.Set(&w.letGo, at, func() { c.letGo(w) }) }
	if r := c.Reservations.Of(w.ID); r.Evicts() {
		again(r.Until)
		return
	}
	c.countFinished(w, func(known bool) {
		switch g := w.group; {
		case !g.Broken() || w.finishing:
		case !known || w.abort != nil:
			again(c.Loop.Now().Add(group.SettleTime))
		default:
			why := fmt.Sprintf("Deleted because the rest of group %s was not bound within %v", g, c.GroupTimeout)
			pods := g.Placed()
			c.Evictor.Evict(c.ctx, evict.Dissolve, pods, why, func() { c.noteLoss(pods) })
		}
	})
}

// noteLoss has the groups of some pods let go if they stay incomplete.
func (c *Core) noteLoss(pods []*corev1.Pod) {
	seen := map[*group.Group]bool{nil: true}
	for _, pod := range pods {
		if g := c.Groups.Of(pod.UID); !seen[g] {
			seen[g] = true
			g.NoteLoss()
			c.groupChanged(g)
		}
	}
}

// countAt has a group's finished members counted, and again ever more seldom while it lacks members. A Job's last pods
// would else wait for others that will never be made.
func (c *Core) countAt(w *workload, at time.Time) {
	const longest = 256 * time.Second
	c.Loop.Set(&w.count, at, func() {
		c.countFinished(w, func(bool) {
			if _, waiting := w.group.Counts(); waiting > 0 && w.group.Readiness(c.Loop.Now()).Short && !w.count.Pending() {
				w.counts++
				c.countAt(w, c.Loop.Now().Add(backOff(group.SettleTime, longest, w.counts)))
			}
		})
	})
}

// countFinished calls then, unless the group has gone. The count is known if it could be had and is still current.
func (c *Core) countFinished(w *workload, then func(known bool)) {
	const timeout = 10 * time.Second
	g, changes := w.group, w.changes
	if !c.leading {
		return
	}
	member := append(g.Placed(), g.Waiting()...)[0]
	// It may also lack members because its workload has been scaled down.
	c.Owners.Refresh(member.UID, group.SettleTime)
	owner, _, _ := c.Owners.Of(member.UID)
	keyOf := func(pod *corev1.Pod) podgroup.Key { return podgroup.Declare(pod, owner, c.Framework.Served.Has).Key }
	c.Loop.Go(func() {
		ctx, cancel := context.WithTimeout(c.ctx, timeout)
		defer cancel()
		finished, err := group.CountFinished(ctx, c.Client, member, keyOf)
		c.Loop.Post(func() {
			if c.workloads[w.ID] != w {
				return
			}
			if err != nil {
				klog.FromContext(c.ctx).V(1).Info("Cannot count a group's finished pods", "group", g.String(), "cause", err)
			}
			// Pods without a controller may be left from an earlier group of the same name.
			if finished > 0 && (g.Incomplete() || group.HasController(member) && w.changes == changes) {
				g.SetFinished(finished)
				w.finishing = g.Incomplete()
				counts := w.counts
				c.groupChanged(g)
				w.counts = counts
			}
			then(err == nil && w.changes == changes)
		})
	})
}
