package core

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/claims"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/txn"
)

// This file follows DRA's objects, and writes the claims of the pods that start.

// SetSlice records a change as SetNode does.
func (c *Core) SetSlice(old, slice *resourcev1.ResourceSlice) {
	c.devicesChanged(c.Claims.SetSlice(old, slice))
}

// SetTaintRule records a change as SetNode does.
func (c *Core) SetTaintRule(old, rule *resourcev1.DeviceTaintRule) {
	c.devicesChanged(c.Claims.SetTaintRule(old, rule))
}

// SetClass records a change as SetNode does.
func (c *Core) SetClass(old, class *resourcev1.DeviceClass) {
	c.Claims.SetClass(old, class)
	c.devicesChanged(nil)
}

func (c *Core) devicesChanged(nodes sets.Set[string]) {
	for _, name := range sets.List(nodes) {
		c.Ledger.SetDevices(name, c.Claims.Devices(name))
		if node := c.Ledger.Node(name); node != nil {
			c.SetNode(node.Object, node.Object)
		}
	}
	for _, key := range c.Claims.Homeless() {
		c.standIn(key)
	}
	// Slices come in batches.
	if !c.redescribing && c.Claims.Epoch() != c.claimsEpoch {
		c.redescribing = true
		c.Loop.Post(c.redescribe)
	}
}

// redescribe has the waiting pods priced and tried again, since they may have other cards than before.
func (c *Core) redescribe() {
	c.redescribing, c.claimsEpoch = false, c.Claims.Epoch()
	for _, uid := range slices.Sorted(maps.Keys(c.Latest)) {
		c.Quotas.Restate(uid)
	}
	c.PluginsChanged()
}

// SetClaim records a change as SetNode does.
func (c *Core) SetClaim(old, claim *resourcev1.ResourceClaim) {
	if old != nil && (claim == nil || claim.UID != old.UID) {
		c.Claims.RemoveClaim(old)
		c.claimChanged(old)
	}
	if claim != nil && c.Claims.SetClaim(claim) {
		c.claimChanged(claim)
	}
}

// ClaimWritten implements framework.Host. A pod can come and go before the watch shows its claim as written, and the cards
// would seem free. One that the watch does not have now could be gone already, and would never be removed.
func (c *Core) ClaimWritten(claim *resourcev1.ResourceClaim) {
	if c.watched(claim) {
		c.SetClaim(nil, claim)
	}
}

// watched is safe for concurrent use.
func (c *Core) watched(claim *resourcev1.ResourceClaim) bool {
	cached, err := c.WatchedClaims.ResourceClaims(claim.Namespace).Get(claim.Name)
	return err == nil && cached.UID == claim.UID
}

// ShowUse implements framework.Host.
func (c *Core) ShowUse(node *ledger.Node, used *structured.AllocatedState) { c.Claims.Use(node, used) }

func (c *Core) claimChanged(claim *resourcev1.ResourceClaim) {
	c.reconcile(claims.KeyOf(claim), "")
	// A claim that was made for a pod's resources is not in its status until it has been allocated.
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && c.Latest[owner.UID] != nil && len(claims.NamedBy(c.Latest[owner.UID])) == 0 {
		c.retry(c.Latest[owner.UID])
	}
}

func (c *Core) retry(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" && c.Ledger.PlacedPod(pod.UID) == nil {
		c.Quotas.Restate(pod.UID)
		c.file(pod, true)
	}
}

// reconcile brings a claim's other pods up to date, after it or one of them has changed.
func (c *Core) reconcile(key claims.Key, but types.UID) {
	for _, uid := range c.Claims.Users(key) {
		switch pod := c.Latest[uid]; {
		case uid == but:
		case pod.Spec.NodeName != "":
			c.record(pod, false)
		default:
			c.retry(pod)
		}
	}
	c.standIn(key)
}

// holdersChanged is for when a pod has come to hold some claims, or has let go of them.
func (c *Core) holdersChanged(held *ledger.PlacedPod) {
	for i := 0; held != nil && i < len(held.Pod.Claims); i++ {
		c.reconcile(claims.Key{Namespace: held.Pod.Object().Namespace, Name: held.Pod.Claims[i].Name}, held.Pod.Object().UID)
	}
}

// standIn keeps a made-up pod on the cards of a claim that no real one holds. It is terminating, since the claim controller is
// about to clear such a claim: so it is waited for, for as long as any victim is, and nobody is evicted in its place.
func (c *Core) standIn(key claims.Key) {
	old, pod := c.standIns[key], c.Claims.StandIn(key)
	if old != nil && (pod == nil || pod.UID != old.UID || pod.Spec.NodeName != old.Spec.NodeName) {
		delete(c.standIns, key)
		c.removePod(old)
		old = nil
	}
	if pod == nil {
		return
	}
	if old == nil {
		pod.DeletionTimestamp = new(metav1.NewTime(c.Loop.Now()))
		c.standIns[key] = pod
	}
	c.record(c.standIns[key], false)
}

// awaitClaims returns why a pod cannot be tried yet, or nil. Claims come a moment after their pods, which is not worth a word.
func (c *Core) awaitClaims(pod *corev1.Pod) *refusal {
	const moment = 3 * time.Second
	if len(pod.Spec.ResourceClaims) == 0 {
		return nil
	}
	quiet := pod.CreationTimestamp.Add(moment)
	if now := c.Loop.Now(); !now.Before(quiet) || quiet.Sub(now) > 2*moment {
		return nil
	}
	if _, err := c.Ledger.Describe(pod); !errors.As(err, &claims.NotReady{}) {
		return nil
	}
	r := &refusal{pod: pod, unusable: true}
	r.Retry = quiet
	return r
}

// releaseIdle frees what earlier attempts, of this scheduler or the last, have left allocated for pods that must wait after all.
func (c *Core) releaseIdle(w *workload) {
	const afterSuccess, afterFailure = time.Second, 5 * time.Second
	if c.Claims.Empty() {
		return
	}
	for _, pod := range c.waiting(w) {
		for _, key := range c.Claims.Idle(pod) {
			released := func() { c.Claims.Released(key); c.reconcile(key, "") }
			c.Loop.Go(func() {
				pause := afterFailure
				if c.releaseClaim(c.ctx, pod, key.Name) {
					pause = afterSuccess
				}
				c.Loop.Post(func() { c.Loop.After(pause, released) })
			})
		}
	}
}

// The rest is for the background.

func (c *Core) releaseClaim(ctx context.Context, pod *corev1.Pod, name string) bool {
	claim, err := c.HandOver.Writer.Release(ctx, pod, name)
	if claim != nil {
		c.Loop.Post(func() { c.ClaimWritten(claim) })
	} else if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot release a claim yet", "pod", klog.KObj(pod))
	}
	return err == nil
}

// writeClaims gives a pod the claims that Inlay has allocated.
func (c *Core) writeClaims(ctx context.Context, p *txn.Placement) error {
	const poll, patience = 10 * time.Millisecond, 10 * time.Second
	pod, writer := p.Pod.Object(), c.HandOver.Writer
	var extended *corev1.PodExtendedResourceClaimStatus
	for _, write := range p.Writes {
		claim, err := writer.Allocate(ctx, pod, write)
		if err == nil && write.Status != nil {
			extended = write.Status
			err = wait.PollUntilContextTimeout(ctx, poll, patience, true, func(context.Context) (bool, error) { return c.watched(claim), nil })
		}
		if err != nil {
			return err
		}
		c.Loop.Post(func() { c.ClaimWritten(claim) })
	}
	if extended != nil {
		return writer.SetExtendedClaim(ctx, pod, extended)
	}
	return nil
}

// releaseClaims undoes what may have been written for a pod that is not bound. Upstream would leave its allocations in place.
func (c *Core) releaseClaims(p *txn.Placement) {
	for _, write := range p.Writes {
		c.releaseClaim(c.ctx, p.Pod.Object(), write.Object.Name)
	}
	for _, claim := range p.Attempt.Pending {
		if claim.ResourceVersion != "" {
			c.releaseClaim(c.ctx, p.Pod.Object(), claim.Name)
		}
	}
}
