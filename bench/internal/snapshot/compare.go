package snapshot

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Use is what some pods hold. A share of a card counts as the larger of its memory and core fractions.
type Use struct {
	Running        int     `json:"running"`
	Waiting        int     `json:"waiting"`
	CardsAllocated float64 `json:"cardsAllocated"`
}

// A Tally is a cluster at one moment. Allocations are in percent.
type Tally struct {
	Nodes int `json:"nodes"`
	Cards int `json:"cards"`
	// IdleCards have no tenant at all.
	IdleCards int `json:"idleCards"`
	Use
	GPUAllocation float64 `json:"gpuAllocation"`
	CPUAllocation float64 `json:"cpuAllocation"`

	quotas map[string]Use
}

// A QuotaChange is about a quota's own pods.
type QuotaChange struct {
	Name   string `json:"name"`
	Before Use    `json:"before"`
	After  Use    `json:"after"`
}

// A Comparison says what has changed since a snapshot.
type Comparison struct {
	Before Tally         `json:"before"`
	After  Tally         `json:"after"`
	Quotas []QuotaChange `json:"quotas"`
	// These name the snapshot's pods that have got a node, have lost theirs, or have another.
	Started   []string `json:"started"`
	Displaced []string `json:"displaced"`
	Moved     []string `json:"moved"`
}

// Compare takes the cluster that With returned, and its pods and claims once the scheduler is done. An evicted pod counts as
// waiting, as its replacement would.
func (s *Snapshot) Compare(start, settled *Snapshot) Comparison {
	now := make(map[string]*corev1.Pod, len(settled.Pods))
	for _, pod := range settled.Pods {
		now[key(pod)] = pod
	}
	after := *start
	after.Pods, after.ResourceClaims = nil, settled.ResourceClaims
	for _, pod := range start.Pods {
		if now[key(pod)] == nil {
			evicted := *pod
			evicted.Spec.NodeName = ""
			now[key(pod)] = &evicted
		}
		after.Pods = append(after.Pods, now[key(pod)])
	}
	c := Comparison{Before: s.Tally(), After: after.Tally(), Quotas: []QuotaChange{}, Started: []string{}, Displaced: []string{}, Moved: []string{}}
	for _, pod := range s.Pods {
		switch was, is := pod.Spec.NodeName, now[key(pod)].Spec.NodeName; {
		case was == is:
		case was == "":
			c.Started = append(c.Started, key(pod))
		case is == "":
			c.Displaced = append(c.Displaced, key(pod))
		default:
			c.Moved = append(c.Moved, key(pod))
		}
	}
	names := maps.Clone(c.Before.quotas)
	maps.Copy(names, c.After.quotas)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		c.Quotas = append(c.Quotas, QuotaChange{name, c.Before.quotas[name], c.After.quotas[name]})
	}
	return c
}

type cardKey struct{ node, id string }

// Tally adds up the snapshot's nodes and pods.
func (s *Snapshot) Tally() Tally {
	t, vendors, cards := Tally{Nodes: len(s.Nodes), quotas: map[string]Use{}}, hami.DefaultVendors(), map[cardKey]*abi.Card{}
	var cpu, cpuUsed int64
	for _, node := range s.Nodes {
		cpu += node.Status.Allocatable.Cpu().MilliValue()
		for _, v := range vendors {
			registration := node.Annotations[v.RegisterKey]
			if registration == "" || v.Allocatable(node) <= 0 {
				t.Cards += int(max(v.Allocatable(node), 0))
				continue
			}
			registered, _ := hami.DecodeCards(registration) // The scheduler too takes a bad one for no cards.
			for _, card := range registered {
				t.Cards, cards[cardKey{node.Name, card.ID}] = t.Cards+1, v.Describe(card)
			}
		}
	}
	index, busy, unnamed := elasticquota.NewIndex(s.Quotas, elasticquota.Gates{}), map[cardKey]bool{}, 0
	for _, pod := range s.Pods {
		use := Use{Waiting: 1}
		if pod.Spec.NodeName != "" {
			use = Use{Running: 1}
			requested := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
			cpuUsed += requested.Cpu().MilliValue()
			// A running pod holds as much as can be read of it.
			requests, _ := vendors.Requests(pod)
			allocation, _ := hami.ReadAllocation(pod, requests)
			for i, request := range requests {
				if request.Transient || servedByClaim(pod, request.From) {
					continue
				}
				if len(allocation[i]) == 0 {
					use.CardsAllocated, unnamed = use.CardsAllocated+float64(request.Count), unnamed+int(request.Count)
				}
				for _, share := range allocation[i] {
					at := cardKey{pod.Spec.NodeName, share.CardID}
					if card := cards[at]; card != nil {
						busy[at] = true
						use.CardsAllocated += max(float64(share.MemoryMiB)/float64(max(card.MemoryMib, 1)), float64(share.Cores)/float64(max(card.FullCores, 1)))
					}
				}
			}
		}
		quota := index.Of(pod)
		t.Use, t.quotas[quota] = t.plus(use), t.quotas[quota].plus(use)
	}
	claimed := s.tallyClaims(&t, index.Of)
	t.IdleCards = max(t.Cards-len(busy)-claimed-unnamed, 0)
	t.GPUAllocation, t.CPUAllocation = 100*t.CardsAllocated/float64(max(t.Cards, 1)), 100*float64(cpuUsed)/float64(max(cpu, 1))
	return t
}

func (u Use) plus(v Use) Use {
	return Use{u.Running + v.Running, u.Waiting + v.Waiting, u.CardsAllocated + v.CardsAllocated}
}
