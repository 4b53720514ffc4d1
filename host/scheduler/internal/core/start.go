package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// start binds the placements of a committed transaction, in the background.
func (c *Core) start(w *workload, placements []*txn.Placement) {
	var preparing context.Context
	preparing, w.abort = context.WithCancelCause(c.ctx)
	if c.Reservations.Of(w.ID) != nil {
		c.restate(w)
	}
	c.Reservations.Release(w.ID)
	nodes := make([]*corev1.Node, len(placements))
	for i, p := range placements {
		nodes[i] = c.Ledger.Node(p.Node).Object
		c.file(c.Latest[p.Pod.Object().UID], false)
	}
	for _, p := range placements {
		c.holdersChanged(c.Ledger.PlacedPod(p.Pod.Object().UID))
	}
	c.placedChanged()
	history, abort, together, size := w.history, w.abort, w.group != nil, startedWith(w.group)
	launch := c.Loop.Go
	if c.queue.Ready() {
		launch = c.Loop.GoSoon
	}
	launch(func() {
		defer abort(nil)
		errs := make([]error, len(placements))
		if err := c.prepare(preparing, abort, placements, together); err != nil {
			errs = slices.Repeat([]error{err}, len(errs))
		} else {
			c.Loop.Each(len(errs), len(errs), func(i int) {
				var marks map[string]string
				if together {
					marks = groupMarks(placements[(i+1)%len(placements)], size)
				}
				errs[i] = c.bind(c.ctx, placements[i], nodes[i], marks, history)
			})
		}
		var unbound []*txn.Placement
		for i, err := range errs {
			if err != nil {
				unbound = append(unbound, placements[i])
			}
		}
		c.Loop.Each(len(unbound), len(unbound), func(i int) { c.releaseClaims(unbound[i]) })
		// A pod that is bound ends its workload by the watch's word.
		if together || errs[0] != nil {
			c.Loop.Post(func() { c.started(w, placements, errs) })
		}
	})
}

// prepare sets up the volumes and claims of all pods. No Binding goes out unless that succeeds for each.
func (c *Core) prepare(ctx context.Context, abort context.CancelCauseFunc, placements []*txn.Placement, together bool) error {
	var needy, claiming []*txn.Placement
	for _, p := range placements {
		if needs, err := c.Framework.NeedsPreBind(ctx, p.Attempt); err != nil {
			return err
		} else if needs {
			needy = append(needy, p)
		}
		if len(p.Writes) > 0 {
			claiming = append(claiming, p)
		}
	}
	// Members may share a claim, and writes to one claim would only conflict.
	atOnce := len(claiming)
	if slices.ContainsFunc(claiming, func(p *txn.Placement) bool {
		return slices.ContainsFunc(p.Pod.Claims, func(c ledger.Claim) bool { return !c.Charged })
	}) {
		atOnce = 1
	}
	c.Loop.Each(len(claiming), atOnce, func(i int) {
		if err := c.writeClaims(ctx, claiming[i]); err != nil {
			abort(fmt.Errorf("pod %s: %w", claiming[i].Pod.Object().Name, err))
		}
	})
	if len(needy) == 0 || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if p := needy[0]; !together {
		// This can take minutes, and an autoscaler must not remove the node meanwhile.
		c.HandOver.Writer.Nominate(c.ctx, p.Pod.Object(), p.Node)
	}
	c.Loop.Each(len(needy), len(needy), func(i int) {
		if err := c.Framework.PreBind(ctx, needy[i].Attempt); err != nil {
			abort(fmt.Errorf("pod %s: %w", needy[i].Pod.Object().Name, err))
		}
	})
	err := context.Cause(ctx)
	for i := 0; err != nil && together && i < len(needy); i++ {
		c.HandOver.Writer.Unpin(c.ctx, needy[i].Pod.Object(), needy[i].Node)
	}
	return err
}

// groupMarks returns a member's annotations. It names the next in a ring, which shows a start that was cut short.
func groupMarks(next *txn.Placement, startedWith string) map[string]string {
	marks := map[string]string{podgroup.NextKey: podgroup.NextVersion + string(next.Pod.Object().UID)}
	if startedWith != "" {
		marks[podgroup.StartedKey] = startedWith
	}
	return marks
}

// bind writes a pod's node and cards at once.
func (c *Core) bind(ctx context.Context, p *txn.Placement, node *corev1.Node, marks map[string]string, history framework.History) error {
	annotations := p.Decision.Annotation()
	if marks != nil {
		maps.Copy(marks, annotations)
		annotations = marks
	}
	err := c.HandOver.Bind(ctx, p.Pod, node, annotations)
	c.Framework.Bound(p.Pod, p.Node, history, err)
	return err
}

// started gives back what the pods that were not bound had held, and parks their workload.
func (c *Core) started(w *workload, placements []*txn.Placement, errs []error) {
	var failed *corev1.Pod
	var cause error
	for i, p := range slices.Backward(placements) {
		if errs[i] == nil {
			continue
		}
		failed, cause = p.Pod.Object(), errs[i]
		c.Framework.Abandon(c.ctx, p.Attempt)
		c.release(failed)
		if pod := c.Latest[failed.UID]; pod != nil {
			c.file(pod, false)
		}
	}
	w.abort = nil
	switch {
	case c.workloads[w.ID] != w:
		return
	case w.group == nil:
		c.file(c.Latest[w.pod], true)
	case failed != nil:
		w.group.NoteLoss()
		fallthrough
	default:
		c.groupChanged(w.group)
	}
	if failed != nil && w.Queued() && !errors.Is(cause, context.Canceled) {
		c.queue.Remove(&w.Entry)
		r := c.failure(w, failed, cause)
		r.NotBefore = r.Retry
		c.park(w, r)
	}
}

// release undoes a commit for one pod.
func (c *Core) release(pod *corev1.Pod) {
	held := c.Ledger.PlacedPod(pod.UID)
	c.Ledger.Unreserve(pod.UID)
	c.Quotas.Follow(pod.UID)
	c.holdersChanged(held)
	c.placedChanged()
}

// Admit implements framework.Host.
func (c *Core) Admit(ctx context.Context, pod *corev1.Pod) (*framework.UpstreamAttempt, string, error) {
	t := c.Begin(ctx, c.ofPod(pod))
	refused := t.Read()
	if refused == nil {
		refused = t.Admit()
	}
	if refused != nil {
		return nil, refused.Reason, t.Err()
	}
	var placed *txn.Placement
	var node *corev1.Node
	a := &framework.UpstreamAttempt{Attempt: t.Attempt(t.Members[0], framework.Where{})}
	a.Reserve = func(name string) (string, error) {
		p, refusal, err := t.Hold(a.Attempt, name)
		if p != nil {
			placed, node = p, c.Ledger.Node(name).Object
			c.holdersChanged(c.Ledger.PlacedPod(pod.UID))
		}
		return refusal, err
	}
	a.Unreserve = func(trial bool) {
		if !trial {
			c.Loop.Post(func() { c.release(pod) })
			return
		}
		// Were a trial's end announced, groups that do not fit would wake each other for ever.
		held := c.Ledger.PlacedPod(pod.UID)
		c.Ledger.Withdraw(pod.UID)
		c.Quotas.Follow(pod.UID)
		c.holdersChanged(held)
	}
	a.Bind = func(ctx context.Context) error {
		err := c.writeClaims(ctx, placed)
		if err == nil {
			err = c.bind(ctx, placed, node, nil, framework.History{})
		}
		if err != nil {
			c.releaseClaims(placed)
		}
		return err
	}
	return a, "", nil
}
