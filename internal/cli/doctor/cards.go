package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

func (c *cluster) checkCards(_ context.Context, f *findings) error {
	if c.nodesErr != nil {
		return c.nodesErr
	}
	var agents []func(*node) bool
	for _, ds := range c.agents {
		agents = append(agents, runsOn(ds))
	}
	models, withCards := map[string]int{}, 0
	for _, n := range c.nodes {
		for _, text := range n.unreadable {
			f.failOn(n, "%s", text)
		}
		if n.status != nil {
			for _, problem := range n.status.Problems {
				f.failOn(n, "%s", problem)
			}
		}
		if len(n.vendors) == 0 {
			continue
		}
		withCards++
		reached := slices.ContainsFunc(agents, func(runs func(*node) bool) bool { return runs(n) })
		if len(agents) > 0 && !reached && n.Labels[deviceConfigLabel] == "" {
			f.failOn(n, "the agent's DaemonSet does not reach the node. Add its taints to agent.tolerations.")
		}
		for _, vendor := range n.vendors {
			c.judgeCards(n, vendor, models, f)
		}
	}
	for _, n := range c.others {
		f.noteOn(n, "the cards are not Inlay's, since the node lacks the labels %s.", c.selector)
	}
	if c.installed() && withCards == 0 && len(c.others) > 0 {
		f.fail("No node with cards has the labels %s, so GPU pods stay Pending. Label the nodes, or change the chart's nodeSelector.", c.selector)
	}
	f.summary = strings.TrimSuffix(count(withCards, "node")+" with cards: "+tally(models), ": ")
	return nil
}

// judgeCards also counts the vendor's cards on the node by model.
func (c *cluster) judgeCards(n *node, vendor *hami.Vendor, models map[string]int, f *findings) {
	cards, running := n.cards[vendor], c.installed() || c.external
	var unhealthy, mig, whole bool
	for _, card := range cards {
		models[card.Type]++
		unhealthy, mig, whole = unhealthy || !card.Healthy, mig || card.Mode == hami.ModeMIG, whole || card.Mode == hami.ModeWhole
	}
	if plain := vendor.Allocatable(n.Node); plain > 0 && n.Annotations[vendor.RegisterKey] == "" {
		models[cmp.Or(n.Labels[vendor.ModelLabel], vendor.Word)] += int(plain)
	}
	switch {
	case n.changesOver(vendor):
		f.noteOn(n, "the %s cards are changing over, and take no new pods until those that got them in the former way have ended and no other device plugin runs. Before Kubernetes 1.36 a change to DRA takes five minutes more.", vendor.Word)
	case unhealthy && (running || n.offers(vendor)):
		f.failOn(n, "some %s cards are unhealthy and take no pods. See that the device plugin runs, and read the node's events or run inlay devices there.", vendor.Word)
	case n.offers(vendor):
	case n.usesDRA():
		f.failOn(n, "there are %s cards, but no ResourceSlice offers them. See that the agent runs, and read its log and the node's events.", vendor.Word)
	case running:
		f.failOn(n, "there are %s cards, but the kubelet offers no %s. Check the driver, the device plugin's log, and the chart's agent.kubeletDir.", vendor.Word, vendor.Count)
	default:
		f.noteOn(n, "there are %s cards that no device plugin offers yet. The agent will, if the driver is loaded.", vendor.Word)
	}
	if mig {
		f.failOn(n, "HAMi cuts cards into MIG instances on demand, and Inlay gives out none of those. Make the instances beforehand, or use the mode hami-core.")
	}
	if whole && vendor.Word == string(hal.DCU) && n.sliced[vendor] == 0 {
		f.failOn(n, "some DCUs cannot be shared, since their compute units are unknown. See that Hygon's libraries are in /opt/hyhal.")
	}
}
