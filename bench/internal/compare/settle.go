package compare

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/bench/internal/snapshot"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

// Settle runs Inlay once on a cluster that already has pods, until it has nothing left to do, and returns the pods and
// claims as they are then. Of the contest's workload it takes only the events and the hand-over.
func (c Contest) Settle(ctx context.Context, start *snapshot.Snapshot) (run Run, settled *snapshot.Snapshot, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.Inlay.NoEvents = !c.Workload.Events
	c.Display.Begin("starting a cluster", 0)
	// An engine reads only the number of nodes, and whether they use DRA.
	outline := slices.Repeat([]simnode.Spec{{DRA: len(start.ResourceSlices) > 0}}, len(start.Nodes))
	arena, err := c.Engine.start(ctx, cancel, &workload.Workload{HandOver: c.Workload.HandOver, Nodes: outline})
	if err != nil {
		return run, nil, err
	}
	defer func() { err = arena.leave(ctx, cancel, err) }()
	c.Display.Begin("creating the snapshot's objects", start.Objects())
	quotas, err := start.Restore(ctx, arena.client, arena.custom, c.Display.Step)
	if err == nil {
		err = start.MarkReady(ctx, arena.client)
	}
	if err != nil {
		return run, nil, err
	}
	feed, err := OpenFeed(ctx, arena.client)
	if err != nil {
		return run, nil, err
	}
	claims, err := openClaimLog(ctx, arena.client, start.ResourceSlices)
	if err != nil {
		return run, nil, err
	}
	restored, err := listPodsAndClaims(ctx, arena.client)
	if err != nil {
		return run, nil, err
	}
	auditor, unbound := audit.New(start.Nodes, true), sets.New[types.UID]()
	auditor.AddQuotas(quotas)
	auditor.AddSlices(start.ResourceSlices)
	for _, claim := range restored.ResourceClaims {
		auditor.AdoptClaim(claim)
	}
	for _, pod := range restored.Pods {
		if auditor.Adopt(pod); pod.Spec.NodeName == "" && len(pod.Spec.SchedulingGates) == 0 {
			unbound.Insert(pod.UID)
		}
	}
	run = Run{Scheduler: Inlay, Nodes: len(start.Nodes), Pods: len(unbound), Quotas: len(quotas)}

	c.Display.Begin("scheduling", len(unbound))
	started := time.Now()
	stop, err := arena.enter(Inlay, c.Inlay)
	if err != nil {
		return run, nil, err
	}
	meter := startMeter(arena.subject, false)
	seen, err := settle(ctx, feed, unbound, meter.counting(c.Display.Step))
	if err == nil && run.Pods > 0 {
		run.CPUMillisecondsPerPod = meter.perPod(run.Pods)
		_, err = meter.stop()
	}
	if err == nil {
		settled, err = listPodsAndClaims(ctx, arena.client)
	}
	if err == nil {
		err = claims.catchUp(ctx, auditor)
	}
	cancel(err)
	usage := stop()
	if err != nil {
		return run, nil, err
	}
	for _, change := range seen.changes {
		auditor.Observe(change.Pod, change.Deleted)
	}
	auditor.CheckClaims()
	run.Bound, run.Violations, run.Examples = seen.bound(), len(auditor.Violations), auditor.Violations
	run.CPUSeconds, run.PeakMemoryMiB = usage.CPU.Seconds(), usage.PeakMiB
	seen.time(&run, started)
	return combine([]Run{run}), settled, nil
}

func listPodsAndClaims(ctx context.Context, client kubernetes.Interface) (*snapshot.Snapshot, error) {
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	claims, err := client.ResourceV1().ResourceClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	found := &snapshot.Snapshot{}
	for i := range pods.Items {
		found.Pods = append(found.Pods, &pods.Items[i])
	}
	for i := range claims.Items {
		found.ResourceClaims = append(found.ResourceClaims, &claims.Items[i])
	}
	return found, nil
}

// settle follows the unbound pods until each is bound, or has been refused and has no pod evicted for it. Room that is
// kept until pods end by themselves is not waited for, since none ends here.
func settle(ctx context.Context, feed *Feed, unbound sets.Set[types.UID], step func()) (*observation, error) {
	o, untried, nominated := &observation{}, unbound.Clone(), map[types.UID]string{}
	// vacated holds the nodes that have lost a pod, and got none since.
	vacated := sets.New[string]()
	for len(unbound) > 0 {
		patience := stallTime
		if len(untried) == 0 && !vacated.HasAny(slices.Collect(maps.Values(nominated))...) {
			patience = settleTime
		}
		change, err := feed.Next(ctx, patience)
		if errors.Is(err, ErrQuiet) && len(untried) == 0 {
			break
		} else if err != nil {
			return nil, fmt.Errorf("with %d pods left to try: %w", len(untried), err)
		}
		pod := change.Pod
		o.changes = append(o.changes, change)
		refused, err := Refused(pod)
		if err != nil {
			return nil, err
		}
		bound := pod.Spec.NodeName != ""
		if untried.Has(pod.UID) && (refused || bound) {
			untried.Delete(pod.UID)
			step()
		}
		delete(nominated, pod.UID)
		if !bound && pod.Status.NominatedNodeName != "" {
			nominated[pod.UID] = pod.Status.NominatedNodeName
		}
		if bound && (change.Deleted || pod.DeletionTimestamp != nil) {
			vacated.Insert(pod.Spec.NodeName)
		}
		if bound && unbound.Has(pod.UID) {
			unbound.Delete(pod.UID)
			vacated.Delete(pod.Spec.NodeName)
			o.bindings = append(o.bindings, time.Now())
		}
	}
	return o, nil
}
