package allocate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A question is the kubelet's calls for one pod and vendor.
type question struct {
	pod    types.UID
	vendor *hami.Vendor
}

// An answer is the latest one to a question.
type answer struct {
	session int
	refused bool
}

// A doubt may pass, once the kubelet has reported on the pods that it has already dealt with.
type doubt struct{ error }

// A claim is a container that the kubelet may ask about next.
type claim struct {
	pod     *corev1.Pod
	request hami.Request
	shares  []hami.Share
	// problem says why it cannot be served.
	problem error
	// anySize is set if it is unknown which container is next.
	anySize bool
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// admitted reports whether the kubelet has accepted a pod, and so will not ask about it again.
func admitted(pod *corev1.Pod) bool {
	return !ended(pod) && (pod.Status.StartTime != nil || pod.Status.Phase == corev1.PodRunning)
}

// mirror reports whether a pod only stands for a static one, or claims to. The kubelet never admits it.
func mirror(pod *corev1.Pod) bool {
	_, is := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return is
}

// bound reports whether a pod that the kubelet has yet to admit got its node from a scheduler. The API server adds the
// condition with a Binding, and drops the status of a pod that is created.
func bound(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue
	})
}

// among returns the pods that the kubelet has come to, or all if it has not said.
func among(pods []*corev1.Pod, reached sets.Set[types.NamespacedName]) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return len(reached) > 0 && !reached.Has(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
	})
}

// identify returns the one claim that a call for count cards can be about.
func (a *Allocator) identify(pods []*corev1.Pod, from kubelet.Origin, vendor *hami.Vendor, count int) (claim, error) {
	var claims []claim
	var names []string
	for _, pod := range pods {
		if c, found := a.claimOf(pod, from, vendor); found && (c.anySize || int(c.request.Count) == count) {
			claims, names = append(claims, c), append(names, klog.KObj(pod).String())
		}
	}
	switch len(claims) {
	case 0:
		return claim{}, fmt.Errorf("no pod on the node waits for %d of %s; a pod gets these cards only through Inlay's scheduler", count, from.Resource)
	case 1:
		return claims[0], nil
	}
	return claim{}, doubt{fmt.Errorf("pods %.500s all wait for %s, and the kubelet does not say which it means; "+
		"place all pods that ask for it with Inlay's scheduler", strings.Join(names, ", "), from.Resource)}
}

func (a *Allocator) claimOf(pod *corev1.Pod, from kubelet.Origin, vendor *hami.Vendor) (claim, bool) {
	if ended(pod) || admitted(pod) || mirror(pod) || throughClaim(pod, vendor) {
		return claim{}, false
	}
	requests, _ := hami.Vendors{vendor}.Requests(pod) // The assignment is what counts, and it is verified.
	if len(requests) == 0 {
		return claim{}, false
	}
	served := len(a.Grants().Of(pod.UID, vendor.Word))
	last, answered := a.answers[question{pod.UID, vendor}]
	switch current := answered && last.session == from.Session; {
	case current && (last.refused || served == len(requests)):
		return claim{}, false
	case !current && served > 0:
		// A kubelet that restarts asks again from the first answer that it had not saved.
		if saved, _ := kubelet.Saved(a.KubeletDir, pod.UID, from.Resource); saved >= len(requests) {
			return claim{}, false
		}
		return claim{pod: pod, anySize: true, problem: errors.New("the kubelet or the agent restarted while it was being admitted; create it again")}, true
	}
	c := claim{pod: pod, request: requests[served]}
	allocation, err := hami.ReadAllocation(pod, requests)
	switch c.shares = allocation[served]; {
	case err != nil:
		c.problem = err
	case len(c.shares) == 0 || pod.Annotations[hami.NodeKey] != a.NodeName || !bound(pod):
		c.problem = errors.New("no cards of this node were assigned to it; give it Inlay's schedulerName, and no nodeName")
	case served == 0 && pod.Annotations[hami.BindPhaseKey] != hami.PhaseAllocating:
		c.problem, c.anySize = fmt.Errorf("its %s is not %s; create it again", hami.BindPhaseKey, hami.PhaseAllocating), true
	case len(c.shares) != int(c.request.Count):
		c.problem = fmt.Errorf("device number not matched: container %s asks for %d cards, but was assigned %d",
			hami.ContainerAt(pod, c.request.Row).Name, c.request.Count, len(c.shares))
	}
	return c, true
}
