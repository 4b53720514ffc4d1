package core

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/queue"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// This file knows which pods can be moved, and hands the places of those that were to their replacements.

// movableTopic is for the refusals that a pod's becoming movable may overturn.
const movableTopic queue.Topic = "inlay/movable"

// recreators are the controllers that answer an eviction with a like pod. Others may take it for the end of their work.
var recreators = map[metav1.GroupKind]bool{
	{Group: "apps", Kind: "ReplicaSet"}: true, {Group: "apps", Kind: "StatefulSet"}: true, {Group: "batch", Kind: "Job"}: true,
	{Group: "v1", Kind: "ReplicationController"}: true, {Group: "apps.kruise.io", Kind: "CloneSet"}: true,
	{Group: "apps.kruise.io", Kind: "StatefulSet"}: true,
}

// mayMove is the host's rule, but for priorities and consent. A member that others depend on would take its group down.
func (c *Core) mayMove(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || pod.Spec.NodeName == "" || pod.Labels[elasticquota.MovableLabel] == "false" {
		return false
	}
	apiGroup, _, _ := strings.Cut(owner.APIVersion, "/")
	held, g := c.Ledger.PlacedPod(pod.UID), c.Groups.Of(pod.UID)
	return recreators[metav1.GroupKind{Group: apiGroup, Kind: owner.Kind}] && held != nil && held.Cost.Milli > 0 &&
		(g == nil || g.Size() == 1 && g.Topology() == "") && elasticquota.Preemptible(pod) && c.Framework.Owns(pod) && !c.Quotas.Critical(pod)
}

// A movableIndex spares a cluster in which nothing may be moved the search.
type movableIndex struct {
	// from has the lowest priority for which each pod might be moved, and counts how many pods have each.
	from   map[types.UID]int64
	counts map[int64]int
}

func (x *movableIndex) anyFor(priority int32) bool {
	for from := range x.counts {
		if from <= int64(priority) {
			return true
		}
	}
	return false
}

func (x *movableIndex) remove(uid types.UID) {
	from, known := x.from[uid]
	if !known {
		return
	}
	delete(x.from, uid)
	x.counts[from]--
	if x.counts[from] == 0 {
		delete(x.counts, from)
	}
}

// noteMovable is for after a change to a pod or its quota.
func (c *Core) noteMovable(pod *corev1.Pod) {
	x := &c.movable
	if c.MoveRate == 0 || !c.mayMove(pod) {
		x.remove(pod.UID)
		return
	}
	from := int64(corev1helpers.PodPriority(pod))
	if !c.Quotas.Consents(pod) {
		from++
	}
	old, known := x.from[pod.UID]
	if known && old == from {
		return
	}
	if x.from == nil {
		x.from, x.counts = map[types.UID]int64{}, map[int64]int{}
	}
	x.remove(pod.UID)
	x.from[pod.UID] = from
	x.counts[from]++
	if known || x.counts[from] == 1 {
		c.queue.Notify(movableTopic, func(r *refusal) bool { return from <= int64(corev1helpers.PodPriority(r.pod)) })
	}
}

// A place is kept for a mover's replacement, which has yet to come.
type place struct {
	mover *corev1.Pod
	kept  *reservation.Reservation
}

func controllerOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}

// keepPlace keeps the room in the mover's quota too, where the stand-in counts as a waiting pod.
func (c *Core) keepPlace(move txn.Move, cause *reservation.Reservation) {
	standIn, controller := move.Pod.Object(), controllerOf(move.Mover)
	kept := &reservation.Reservation{
		Owner: c.ofPod(standIn).Owner, Reason: reservation.Moved, Rooms: []reservation.Room{move.Room}, Awaited: cause.Awaited, Until: cause.Until,
	}
	kept.Quota = c.Quotas.QuotaOf(move.Mover)
	if c.places == nil {
		c.places = map[types.UID][]*place{}
	}
	c.places[controller] = append(c.places[controller], &place{move.Mover, kept})
	c.Quotas.SetPod(standIn)
	c.Reservations.Put(kept)
}

// underway returns the movers that are not yet seen to be terminating.
func (c *Core) underway() (movers []*corev1.Pod) {
	for _, places := range c.places {
		for _, p := range places {
			if pod := c.Latest[p.mover.UID]; pod != nil && pod.DeletionTimestamp == nil {
				movers = append(movers, pod)
			}
		}
	}
	return movers
}

// dropPlace gives up the place that is kept for a controller's pod and passes a test, if there is one.
func (c *Core) dropPlace(controller types.UID, which func(*place) bool) {
	places := c.places[controller]
	i := slices.IndexFunc(places, which)
	if i < 0 {
		return
	}
	kept := places[i].kept
	c.places[controller] = slices.Delete(places, i, i+1)
	if len(places) == 1 {
		delete(c.places, controller)
	}
	c.Quotas.RemovePod(kept.Rooms[0].Pod.Object().UID)
	c.Reservations.Release(kept.ID)
}

// inherit gives a new workload the place that is kept for it as a replacement. It reports whether the workload has one.
func (c *Core) inherit(w *workload) bool {
	if kept := c.Reservations.Of(w.ID); kept != nil {
		return kept.Reason == reservation.Moved
	}
	if len(c.places) == 0 || w.history.Attempts > 0 || w.group != nil && w.group.Size() > 1 {
		return false
	}
	pod := c.waiting(w)[0]
	controller := controllerOf(pod)
	// A StatefulSet's pods are not interchangeable.
	i := slices.IndexFunc(c.places[controller], func(p *place) bool {
		return p.mover.Name == pod.Name || metav1.GetControllerOfNoCopy(pod).Kind != "StatefulSet"
	})
	if i < 0 {
		return false
	}
	old := c.places[controller][i]
	room := old.kept.Rooms[0]
	room.Pod = room.Pod.As(pod)
	kept := &reservation.Reservation{Owner: old.kept.Owner, Reason: reservation.Moved, Rooms: []reservation.Room{room}, Awaited: old.kept.Awaited, Until: old.kept.Until}
	kept.ID, kept.Name = w.ID, c.ofPod(pod).Name
	c.Reservations.Put(kept)
	c.dropPlace(controller, func(p *place) bool { return p == old })
	w.remedy = remedy{}
	w.remedy.add(kept.Reason, "", "it replaces a pod that was moved, and a place is kept for it")
	return true
}
