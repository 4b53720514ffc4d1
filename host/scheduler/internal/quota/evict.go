package quota

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	requestTimeout = 10 * time.Second
	// reprieve is how long a pod whose eviction was refused is passed over.
	reprieve = 30 * time.Second
)

func (b *Books) markEvicted(e *entry, evicted bool) {
	if e.evicted = evicted; b.pods[e.object.UID] == e && e.placed {
		b.recharge(e, e.account, e.describe(e.amounts, nil))
	}
}

// evictAll evicts marked pods, and reports whether all went. Several are tried in a dry run first, since evicting
// only some would be in vain. Those that stay are unmarked.
func (b *Books) evictAll(ctx context.Context, victims []*entry, purpose, why string) bool {
	refuse := func(refused *entry, staying []*entry, cause error) bool {
		b.metrics.evictions.WithLabelValues(purpose, "refused").Inc()
		b.mu.Lock()
		defer b.mu.Unlock()
		klog.FromContext(ctx).Info("An eviction was refused", "pod", klog.KObj(refused.object), "purpose", purpose, "cause", cause)
		refused.spared = time.Now().Add(reprieve)
		for _, e := range staying {
			b.markEvicted(e, false)
		}
		return false
	}
	b.mu.Lock()
	pods := make([]*corev1.Pod, len(victims))
	for i, e := range victims {
		pods[i] = e.object
	}
	b.mu.Unlock()
	for i := 0; len(pods) > 1 && i < len(pods); i++ {
		if err := b.evict(ctx, pods[i], metav1.DryRunAll); err != nil {
			return refuse(victims[i], victims, err)
		}
	}
	for i, pod := range pods {
		if err := b.evict(ctx, pod); err != nil {
			return refuse(victims[i], victims[i:], err)
		}
		b.metrics.evictions.WithLabelValues(purpose, "evicted").Inc()
		b.options.Recorder.Eventf(pod, nil, corev1.EventTypeNormal, "QuotaEviction", "Evict", "%s", why)
	}
	return true
}

func (b *Books) evict(ctx context.Context, pod *corev1.Pod, dryRun ...string) error {
	if err := b.options.MayAct(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := b.options.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), DryRun: dryRun},
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// revoke brings the quotas that have been over their runtime for too long back within it, until ctx ends.
func (b *Books) revoke(ctx context.Context) {
	const shortestInterval = 10 * time.Millisecond
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, a := range b.overdue() {
			why := fmt.Sprintf("Evicted because quota %s uses more than its runtime", a.name)
			// After a refusal the plugin is asked again without that pod, and after a group since it frees more than asked.
			for again := true; again && ctx.Err() == nil; {
				victims := b.revocable(a)
				again = false
				for _, victim := range victims {
					again = !b.evictAll(ctx, victim, "revoke", why) || len(victim) > 1 || again
				}
			}
		}
	}, max(b.options.Args.RevokePodInterval.Duration, shortestInterval))
}

func (b *Books) overdue() (accounts []*account) {
	b.supposing.Lock()
	defer b.supposing.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.report() != nil {
		return nil
	}
	now := time.Now()
	for _, a := range b.accounts {
		switch {
		case !a.status.GetOver() || a.name == elasticquota.System || a.broken != "":
			a.overSince = time.Time{}
		case a.overSince.IsZero():
			a.overSince = now
		case now.Sub(a.overSince) >= b.options.Args.DelayEvictTime.Duration:
			a.overSince, accounts = now, append(accounts, a)
		}
	}
	return accounts
}

// revocable marks and returns the pods that the plugin would take from an account, each with its companions. A group
// comes alone.
func (b *Books) revocable(a *account) (chosen [][]*entry) {
	b.supposing.Lock()
	defer b.supposing.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.settle()
	var candidates []*entry
	now, wholes := time.Now(), map[*entry][]*entry{}
	for _, e := range a.pods {
		if _, known := wholes[e]; !known && e.evictable(now) {
			whole := b.whole(e, now)
			for _, member := range whole {
				wholes[member] = whole
			}
			candidates = append(candidates, whole...)
		}
	}
	candidates = slices.DeleteFunc(candidates, func(e *entry) bool { return e.account != a })
	if len(candidates) == 0 || b.live == nil {
		return nil
	}
	slices.SortFunc(candidates, func(x, y *entry) int { return strings.Compare(y.object.Name, x.object.Name) })
	victims, _ := b.choose(&abi.Eviction{Purpose: abi.Purpose_PURPOSE_REVOKE}, candidates) // A fault has been logged.
	for _, i := range victims.GetChosen() {
		whole := wholes[candidates[i]]
		if chosen = append(chosen, whole); len(whole) > 1 {
			chosen = [][]*entry{whole}
			break
		}
	}
	for _, e := range slices.Concat(chosen...) {
		b.markEvicted(e, true)
	}
	return chosen
}
