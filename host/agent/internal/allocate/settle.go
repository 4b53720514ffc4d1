package allocate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/agent/internal/containerspec"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// Settle marks the pods that have had their answer, adopts those that another plugin served, and releases what
// ended pods held. It is for one goroutine.
func (a *Allocator) Settle(ctx context.Context, node *corev1.Node) error {
	pods := a.Pods()
	lock, _ := hami.ParseLock(node.Annotations[hami.LockKey])
	var errs []error
	for _, pod := range pods {
		phase := pod.Annotations[hami.BindPhaseKey]
		if phase == hami.PhaseAllocating {
			if phase = a.outcome(pod); phase != hami.PhaseAllocating {
				errs = append(errs, a.mark(ctx, pod, phase))
			}
		}
		// A scheduler takes the lock if it has not yet seen that the node has the agent.
		if lock.Names(pod) && (phase == hami.PhaseSuccess || phase == hami.PhaseFailed) && !lock.Time.After(hami.BindTime(pod)) {
			errs = append(errs, hami.ReleaseLock(ctx, a.Client.CoreV1().Nodes(), pod))
		}
	}
	return errors.Join(append(errs, a.tidy(ctx, pods))...)
}

// outcome returns the bind phase that a pod has reached.
func (a *Allocator) outcome(pod *corev1.Pod) string {
	switch {
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		return hami.PhaseFailed
	case admitted(pod) || ended(pod):
		return hami.PhaseSuccess
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	requests, _ := a.Vendors.Requests(pod)
	served := 0
	for _, vendor := range a.Vendors {
		if a.answers[question{pod.UID, vendor}].refused {
			return hami.PhaseFailed
		}
		answers := len(a.Grants().Of(pod.UID, vendor.Word))
		// A kubelet that is killed before it has saved an answer asks again, and the next pod must not be there by then.
		if answers > 0 {
			if saved, known := kubelet.Saved(a.KubeletDir, pod.UID, vendor.Count); known {
				answers = min(answers, saved)
			}
		}
		served += answers
	}
	if served > 0 && served == len(requests) {
		return hami.PhaseSuccess
	}
	return hami.PhaseAllocating
}

// mark ends a pod's hand-over, after which the scheduler sends the next.
func (a *Allocator) mark(ctx context.Context, pod *corev1.Pod, phase string) error {
	patch := hami.MetadataPatch{UID: pod.UID, Annotations: map[string]*string{hami.BindPhaseKey: &phase}}
	for _, vendor := range a.Vendors {
		if phase == hami.PhaseSuccess && pod.Annotations[vendor.ToAllocateKey] != "" {
			patch.Annotations[vendor.ToAllocateKey] = new(strings.Repeat(";", hami.Rows(pod)))
		}
	}
	_, err := a.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (a *Allocator) tidy(ctx context.Context, pods []*corev1.Pod) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	folders, err := a.Host.Folders()
	if err != nil {
		return err
	}
	sweepErr := a.sweepClaims(ctx, pods)
	live := a.holders(pods)
	if slices.ContainsFunc(a.Grants(), func(g *grant.Grant) bool { return !live.Has(g.Holder()) }) ||
		slices.ContainsFunc(folders, func(f containerspec.Folder) bool { return !live.Has(f.Holder) }) {
		// The pod may only be too new for the cache.
		if pods, err = a.livePods(ctx); err != nil {
			return err
		}
		err = a.release(pods)
	}
	if err = errors.Join(sweepErr, err, a.adopt(pods)); !a.unsaved {
		return err
	}
	return errors.Join(err, a.save(a.Grants()))
}

// byUID leaves out the pods that have ended.
func byUID(pods []*corev1.Pod) map[types.UID]*corev1.Pod {
	live := map[types.UID]*corev1.Pod{}
	for _, pod := range pods {
		if !ended(pod) {
			live[pod.UID] = pod
		}
	}
	return live
}

// holders returns the UIDs of the pods that have not ended, and of the claims that are prepared.
func (a *Allocator) holders(pods []*corev1.Pod) sets.Set[types.UID] {
	live := sets.KeySet(byUID(pods))
	for _, g := range a.Grants() {
		if g.Claim != nil {
			live.Insert(g.Claim.UID)
		}
	}
	return live
}

// release forgets all pods but these, which must be fresh from the API server.
func (a *Allocator) release(pods []*corev1.Pod) error {
	live := a.holders(pods)
	if kept := slices.DeleteFunc(slices.Clone(a.Grants()), func(g *grant.Grant) bool { return !live.Has(g.Holder()) }); len(kept) != len(a.Grants()) {
		a.note(kept)
	}
	maps.DeleteFunc(a.answers, func(q question, _ answer) bool { return !live.Has(q.pod) })
	folders, err := a.Host.Folders()
	for _, folder := range folders {
		if !live.Has(folder.Holder) {
			err = errors.Join(err, a.Host.Remove(folder))
		}
	}
	return err
}

// adopt records the grants of admitted pods that have none, from their annotations.
func (a *Allocator) adopt(pods []*corev1.Pod) error {
	var adopted grant.Grants
	for _, pod := range pods {
		if !admitted(pod) || mirror(pod) || pod.Annotations[hami.NodeKey] == "" {
			continue
		}
		requests, _ := a.Vendors.Requests(pod)
		allocation, _ := hami.ReadAllocation(pod, requests) // What cannot be read is the scheduler's to report.
		for i, request := range requests {
			if len(allocation[i]) > 0 && len(a.Grants().Of(pod.UID, request.Vendor)) == 0 {
				adopted = append(adopted, newGrant(pod, request, allocation[i]))
			}
		}
	}
	if len(adopted) == 0 {
		return nil
	}
	// Without their masks they still count, and their vDCUs stay reserved as nobody's.
	err := a.Host.Adopt(adopted, a.Cards())
	a.note(slices.Concat(a.Grants(), adopted))
	return err
}

func newGrant(pod *corev1.Pod, request hami.Request, shares []hami.Share) *grant.Grant {
	g := &grant.Grant{PodUID: pod.UID, Container: hami.ContainerAt(pod, request.Row).Name, Vendor: request.Vendor, Transient: request.Transient}
	for _, share := range shares {
		g.Parts = append(g.Parts, grant.Part{CardID: share.CardID, MemoryMiB: share.MemoryMiB, Cores: share.Cores})
	}
	return g
}

// inForce leaves out the grants of pods and of init containers that have ended.
func inForce(grants grant.Grants, pods []*corev1.Pod) grant.Grants {
	live := byUID(pods)
	return slices.DeleteFunc(slices.Clone(grants), func(g *grant.Grant) bool {
		pod := live[g.PodUID]
		return g.Claim == nil && (pod == nil || g.Transient && hami.InitDone(pod))
	})
}
