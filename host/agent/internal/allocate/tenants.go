package allocate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/host/agent/internal/kubelet"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A Tenant is a container on a card.
type Tenant struct {
	Pod       *corev1.Pod
	Container string
	grant.Part
	// Joint is set if an earlier container of the pod has this very part, through the same request of a claim.
	Joint bool
}

// Tenants lists who holds what of the registered cards. No container is listed twice for a card.
func (a *Allocator) Tenants() (tenants []Tenant) {
	pods, cards := a.Pods(), a.Cards()
	live := byUID(pods)
	add := func(pod *corev1.Pod, container string, g *grant.Grant, joint bool) {
		for _, part := range g.Parts {
			if !slices.ContainsFunc(tenants, func(t Tenant) bool { return t.Pod == pod && t.Container == container && t.CardID == part.CardID }) {
				tenants = append(tenants, Tenant{Pod: pod, Container: container, Part: part, Joint: joint})
			}
		}
	}
	for _, g := range inForce(a.Grants(), pods) {
		switch {
		case !slices.ContainsFunc(cards, func(c *inventory.Card) bool { return c.From.Word == g.Vendor }):
			// Another plugin serves that vendor.
		case g.Claim == nil:
			add(live[g.PodUID], g.Container, g, false)
		default:
			users := slices.DeleteFunc(usersOf(g.Claim, pods), user.finished)
			for i, u := range users {
				add(u.pod, u.container.Name, g, i > 0 && users[i-1].pod == u.pod)
			}
		}
	}
	return tenants
}

// HeldThroughPlugin reports whether a pod has, or is on its way to get, some of a vendor's cards from a device plugin,
// the agent's or another. A pod's limits do not show that: a kubelet overlooks a resource that its node does not have.
func (a *Allocator) HeldThroughPlugin(vendor *hami.Vendor) bool {
	return slices.ContainsFunc(a.Pods(), func(pod *corev1.Pod) bool {
		if ended(pod) || mirror(pod) || throughClaim(pod, vendor) {
			return false
		}
		if requests, _ := (hami.Vendors{vendor}).Requests(pod); len(requests) == 0 {
			return false
		}
		if pod.Annotations[hami.NodeKey] == a.NodeName || len(a.Grants().Of(pod.UID, vendor.Word)) > 0 {
			return true
		}
		saved, _ := kubelet.Saved(a.KubeletDir, pod.UID, vendor.Count)
		return saved > 0
	})
}

// HeldThroughClaim reports whether a prepared claim has some of a vendor's cards.
func (a *Allocator) HeldThroughClaim(vendor *hami.Vendor) bool {
	return slices.ContainsFunc(a.Grants(), func(g *grant.Grant) bool { return g.Claim != nil && g.Vendor == vendor.Word && len(g.Parts) > 0 })
}
