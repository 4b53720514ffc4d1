package workload

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// A nodeSize is what an empty node offers to the pods of one vendor, or with no vendor to those without cards.
type nodeSize struct {
	cpuMilli, memoryMiB  int64
	vendor               string
	model                string
	cards, cardMemoryMiB int64
	claims               bool
}

func (n nodeSize) has(model string) bool { return contains(n.model, model) }

// contains is how a pod's model matches a card's.
func contains(cardModel, model string) bool {
	return strings.Contains(strings.ToLower(cardModel), strings.ToLower(model))
}

// sizesOf returns each size once. It may overstate a node with cards of several models, but never understates one.
func (w *Workload) sizesOf(ctx context.Context, others []*corev1.Node) ([]nodeSize, error) {
	sizes, made := map[nodeSize]bool{}, map[nodeSize]bool{}
	for _, node := range others {
		addSizes(sizes, node, true)
	}
	for _, spec := range w.Nodes {
		size := nodeSize{cpuMilli: spec.CPUMilli, memoryMiB: spec.MemoryMiB, model: spec.Card.Model, cards: int64(spec.Cards), claims: spec.DRA}
		if made[size] {
			continue
		}
		made[size], spec.DRA = true, false
		node, err := spec.Node(ctx)
		if err != nil {
			return nil, err
		}
		addSizes(sizes, node, size.claims)
	}
	return slices.Collect(maps.Keys(sizes)), nil
}

func addSizes(sizes map[nodeSize]bool, node *corev1.Node, claims bool) {
	size := nodeSize{cpuMilli: node.Status.Allocatable.Cpu().MilliValue(), memoryMiB: node.Status.Allocatable.Memory().Value() >> 20}
	sizes[size] = true
	for _, vendor := range hami.DefaultVendors() {
		cards, _ := hami.DecodeCards(node.Annotations[vendor.RegisterKey]) // The scheduler too takes a bad one for no cards.
		if len(cards) == 0 && vendor.Allocatable(node) > 0 {
			sizes[nodeSize{size.cpuMilli, size.memoryMiB, vendor.Word, "", vendor.Allocatable(node), 0, false}] = true
		}
		for _, card := range cards {
			sizes[nodeSize{size.cpuMilli, size.memoryMiB, vendor.Word, card.Type, int64(len(cards)), int64(card.MemoryMiB), claims}] = true
		}
	}
}

// Misfits says which pods fit none of the workload's nodes, nor of the others, even when those are empty. A pod that
// is too large may be meant to wait, but a profile's model that nothing here has heard of is an error. Without any
// node there is nothing to say.
func (w *Workload) Misfits(ctx context.Context, others ...*corev1.Node) (notes []string, err error) {
	sizes, err := w.sizesOf(ctx, others)
	if err != nil || len(sizes) == 0 {
		return nil, err
	}
	for _, unknown := range w.unknownModels {
		if !slices.ContainsFunc(sizes, func(n nodeSize) bool { return n.has(unknown.model) }) {
			unknown.at.Fail("models has %.40q, which is part of no card's model; the nodes have %s", unknown.model, listModels(sizes))
			return nil, unknown.at.Err()
		}
	}
	type shape struct {
		nodeSize
		models string
	}
	reasons, counts := map[shape]string{}, map[string]int{}
	for _, pod := range w.Pods {
		s := shape{nodeSize{pod.CPUMilli, pod.MemoryMiB, "", "", pod.Cards, pod.CardMemoryMiB, pod.Claim}, strings.Join(pod.Models, ",")}
		if pod.Vendor != nil {
			s.vendor = pod.Vendor.Word
		}
		if _, known := reasons[s]; !known {
			reasons[s] = whyNone(sizes, s.nodeSize, pod.Models)
		}
		counts[reasons[s]]++
	}
	delete(counts, "")
	return summarize(counts, len(w.Pods)), nil
}

// whyNone returns the first of a pod's needs that no node meets along with those before it, or "".
func whyNone(sizes []nodeSize, pod nodeSize, models []string) string {
	needs := []func(nodeSize) bool{
		func(n nodeSize) bool { return n.vendor == pod.vendor },
		func(n nodeSize) bool { return n.claims || !pod.claims },
		func(n nodeSize) bool { return len(models) == 0 || slices.ContainsFunc(models, n.has) },
		func(n nodeSize) bool { return n.cards >= pod.cards },
		func(n nodeSize) bool { return n.cardMemoryMiB >= pod.cardMemoryMiB },
		func(n nodeSize) bool { return n.cpuMilli >= pod.cpuMilli },
		func(n nodeSize) bool { return n.memoryMiB >= pod.memoryMiB },
	}
	furthest := 0
	for _, size := range sizes {
		unmet := slices.IndexFunc(needs, func(meets func(nodeSize) bool) bool { return !meets(size) })
		if unmet < 0 {
			return ""
		}
		furthest = max(furthest, unmet)
	}
	return []string{
		fmt.Sprintf("no node has cards of %s", pod.vendor),
		"they have claims, but no node with such cards has interface: dra",
		fmt.Sprintf("they name the model %s, but the nodes have %s", quoteModels(models, " or "), listModels(sizes)),
		fmt.Sprintf("no node has %d cards that suit them", pod.cards),
		"no card that suits them has enough memory",
		"no node that suits them has enough CPU",
		"no node that suits them has enough memory",
	}[furthest]
}

func listModels(sizes []nodeSize) string {
	var models []string
	for _, size := range sizes {
		if size.model != "" {
			models = append(models, strings.TrimPrefix(size.model, size.vendor+"-"))
		}
	}
	slices.Sort(models)
	return cmp.Or(quoteModels(slices.Compact(models), ", "), "none")
}

func quoteModels(models []string, separator string) string {
	const mostModels = 10
	var quoted []string
	for _, model := range models[:min(len(models), mostModels)] {
		quoted = append(quoted, fmt.Sprintf("%.40q", strings.Trim(model, "[]")))
	}
	if len(models) > mostModels {
		quoted = append(quoted, "others")
	}
	return strings.Join(quoted, separator)
}

// summarize puts the commonest reason first.
func summarize(counts map[string]int, pods int) (notes []string) {
	const mostNotes = 5
	reasons := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	rest := 0
	for i, reason := range reasons {
		if i < mostNotes {
			notes = append(notes, fmt.Sprintf("%d of %d pods can never start: %s", counts[reason], pods, reason))
		} else {
			rest += counts[reason]
		}
	}
	if rest > 0 {
		notes = append(notes, fmt.Sprintf("%d more can never start for other reasons", rest))
	}
	return notes
}

// An unknownModel is one that a profile's pods name and the catalogue lacks. A snapshot's nodes may still have it.
type unknownModel struct {
	model string
	at    configfile.Value
}

// readModels also takes the catalogue's short names, of which not all are part of their model.
func (w *Workload) readModels(list configfile.Value) (models []string) {
	list.OneOrMore(func(v configfile.Value) {
		for _, model := range hami.List(v.Text()) {
			if card, err := hal.FindCard(model); err == nil && !contains(card.Model, model) {
				model = card.Model
			} else if !slices.ContainsFunc(hal.Catalogue(), func(c hal.Card) bool { return contains(c.Model, model) }) {
				w.unknownModels = append(w.unknownModels, unknownModel{model, v})
			}
			models = append(models, model)
		}
	})
	return models
}
