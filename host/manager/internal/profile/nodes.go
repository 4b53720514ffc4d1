package profile

import (
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// amounts are in the units of elasticquota.Units.
type amounts map[corev1.ResourceName]int64

// add stops at the largest int64.
func (a amounts) add(more amounts) {
	for name, amount := range more {
		a[name] += min(amount, math.MaxInt64-a[name])
	}
}

func (a amounts) scaled(ratio float64) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, amount := range a {
		if ratio < 1 {
			amount = int64(ratio * float64(amount))
		}
		list[name] = elasticquota.Quantity(name, amount)
	}
	return list
}

// offer returns a node's allocatable resources, and those of its cards that no node advertises, with each of some
// keys that counts their model.
func offer(vendors hami.Vendors, node *corev1.Node, sliced []dra.Card, keys []string) amounts {
	const wholeMilli, wholePercent = 1000, 100
	offered, cards := amounts{}, amounts{}
	for name, quantity := range node.Status.Allocatable {
		offered[name] = elasticquota.Units(name, quantity)
	}
	for _, v := range vendors {
		count := func(model string, memoryMiB, percent int64) {
			cards.add(v.KoordinatorOffer(1, memoryMiB))
			for _, key := range keys {
				if name := corev1.ResourceName(key); elasticquota.CountsModel(name, model) {
					cards.add(amounts{name: wholeMilli})
				}
			}
			cards.add(amounts{elasticquota.GPUMilli: wholeMilli, v.Memory: memoryMiB / v.MemoryFactor, v.MemoryPercent: wholePercent, v.Cores: percent})
		}
		switch registration := node.Annotations[v.RegisterKey]; {
		case v.Allocatable(node) <= 0: // There is no device plugin, and any registration is a leftover.
			for _, card := range sliced {
				if card.Vendor == v.Word {
					count(card.Model, card.MemoryMiB, wholePercent)
					cards.add(amounts{v.Count: int64(card.Slots)})
				}
			}
		case registration == "":
			memoryMiB, _ := strconv.ParseUint(node.Labels[v.MemoryLabel], 10, 31) // Unknown without the label.
			for range min(v.Allocatable(node), hami.MaxCards) {
				count(node.Labels[v.ModelLabel], int64(memoryMiB), wholePercent)
			}
		default:
			registered, _ := hami.DecodeCards(registration) // The scheduler reports it, and uses none of the cards.
			for _, c := range registered {
				if card := v.Describe(c); c.Healthy && card.FullCores > 0 {
					count(card.Model, card.MemoryMib, wholePercent*int64(card.Cores)/int64(card.FullCores))
				}
			}
		}
	}
	delete(cards, "") // A resource that the vendor does not have.
	for name, amount := range cards {
		offered[name] = amount
	}
	return offered
}

func schedulable(node *corev1.Node) bool {
	return !node.Spec.Unschedulable && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// SlimNode is a cache transform that drops the bulk of a node, which nothing here reads.
func SlimNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		node.ManagedFields, node.Status = nil, corev1.NodeStatus{Allocatable: node.Status.Allocatable, Conditions: node.Status.Conditions}
	}
	return object, nil
}
