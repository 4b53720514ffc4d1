package advice

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Advice is a sentence in two parts. The zero value says nothing.
type Advice struct{ Cause, Remedy string }

func (a Advice) String() string {
	if a.Cause == "" {
		return ""
	}
	return a.Cause + "; " + a.Remedy + "."
}

const wait = "wait for pods to end, or give it a higher priority"

// Never is for a pod that no node would take even if it were empty, or else for a group of so many that they would not all fit.
func Never(pod *ledger.Pod, members int, nodes []*ledger.Node) Advice {
	if len(nodes) == 0 {
		return Advice{"The cluster has no nodes", "add some"}
	}
	nearest, request := nodes[0].Misfit(pod)
	mayFit := pod.MayEverFit()
	for _, node := range nodes {
		misfit, of := node.Misfit(pod)
		if misfit > nearest {
			nearest, request = misfit, of
		}
		if misfit == ledger.Suits && members > 1 && mayFit(node) {
			return Advice{fmt.Sprintf("The nodes that its group may use could not hold %d such pods even if they were empty", members), "make the group smaller, or add nodes"}
		}
	}
	switch nearest {
	case ledger.OtherVendor:
		return Advice{"No node offers " + request.Vendor + " cards", "add one, or check its device plugin with inlayctl doctor"}
	case ledger.OtherModel:
		if len(request.AvoidModels) > 0 {
			return Advice{"Its annotations rule out every model of card that the cluster has", "allow one of " + modelsOf(request.Vendor, nodes)}
		}
		return Advice{"The cluster has no " + ledger.CardsOf(request) + " card", "ask for one of " + modelsOf(request.Vendor, nodes)}
	case ledger.RuledOut:
		return Advice{"No card matches its claim, or the ids and modes in its annotations", "check those, and how the nodes serve their cards"}
	case ledger.CardTooSmall:
		return Advice{fmt.Sprintf("No %s card is as large as %s", ledger.CardsOf(request), gibibytes(request.MemoryMib)), "ask for less memory, or for several cards"}
	case ledger.NotShareable:
		return Advice{"No " + ledger.CardsOf(request) + " card can be shared in the way that it asks", "ask for whole cards"}
	case ledger.TooFewCards:
		return Advice{fmt.Sprintf("No node has %d %s cards that would suit it", request.Count, ledger.CardsOf(request)), "ask for fewer, or spread them over a group of pods"}
	case ledger.CardsUnavailable:
		return Advice{"The cards that would suit it are unhealthy, cordoned or otherwise closed", "inlayctl explain names a node to look at"}
	case ledger.NodeTooSmall:
		return Advice{"No node that would suit it has that much CPU and memory", "ask for less, or add a larger node"}
	}
	if slices.ContainsFunc(nodes, func(node *ledger.Node) bool { return node.MayFitEmpty(pod) }) {
		return Advice{"The nodes that would suit it are tainted, or do not match its node selector", "add a toleration, or change the selector"}
	}
	return Advice{"No node could hold all its containers even if it were empty", "ask for less, or add a larger node"}
}

func modelsOf(vendor string, nodes []*ledger.Node) string {
	const mostNamed = 4
	models := sets.New[string]()
	for _, node := range nodes {
		for _, card := range node.Cards {
			if card.Vendor == vendor && card.Model != "" {
				models.Insert(card.Model)
			}
		}
	}
	if len(models) == 0 || len(models) > mostNamed {
		return "the cluster's models"
	}
	return fmt.Sprintf("these: %.200s", strings.Join(sets.List(models), ", "))
}

func gibibytes(mebibytes int64) string { return elasticquota.GiB(float64(mebibytes) * (1 << 20)) }

// NotNow is for a pod that some node could take if it were empty. The reasons are those that the nodes gave.
func NotNow(pod *ledger.Pod, members int, reasons []string) Advice {
	found, others := map[cause]bool{}, sets.New[string]()
	for _, reason := range reasons {
		for _, part := range read(pod, reason) {
			found[part.cause] = true
			if part.cause == other {
				others.Insert(reason)
			}
		}
	}
	found[cardsTaken] = found[cardsTaken] || found[tooFewOffered] && len(others) == 0 && !found[unavailable]
	var a Advice
	switch {
	case found[kept]:
		a = Advice{"The room that it could use is held for another workload", "wait for that to start"}
	case found[overQuota]:
		a = Advice{"Its quota has no room for the cards that are free", "wait for pods to end, or have the quota raised"}
	case members > 1 && (found[cardsTaken] || found[nodeFull]):
		a = Advice{fmt.Sprintf("There is no room for all %d pods of its group at once", members), wait}
	case found[cardsTaken] && len(pod.Requests) > 0:
		a = Advice{lackOfCards(pod, found[nodeFull]), wait}
	case found[nodeFull]:
		a = Advice{"No node that it may use has enough CPU, memory and pod slots free", wait}
	case len(others) > 0:
		return Advice{fmt.Sprintf("The nodes that would suit it refuse it with \"%.100s\"", sets.List(others)[0]), "inlayctl explain shows which plugin or filter says so"}
	case found[unavailable] || found[unsuitable]:
		return Advice{"The nodes that would suit it are cordoned or otherwise ruled out", "inlayctl explain shows why for each"}
	}
	if a.Cause != "" && len(others) > 0 {
		a.Cause += fmt.Sprintf(", and some nodes refuse it with \"%.100s\"", sets.List(others)[0])
	}
	return a
}

// lackOfCards does not say that all cards are taken if some nodes lack CPU, because the cards of those were not looked at.
func lackOfCards(pod *ledger.Pod, orCPU bool) string {
	request := pod.Requests[0].Request
	wanted := wantedOf(request)
	switch {
	case len(pod.Requests) > 1 || request.Claimed:
		wanted = "room on its cards for what it asks"
	case request.Whole() && request.Count == 1 && !orCPU:
		return "Every " + ledger.CardsOf(request) + " card that it may use is taken"
	}
	if orCPU {
		wanted += ", along with enough CPU and memory"
	}
	return "No node that it may use has " + wanted
}

func wantedOf(request *abi.Request) string {
	cards := fmt.Sprintf("%d %s cards", request.Count, ledger.CardsOf(request))
	if request.Count == 1 {
		cards = "one " + ledger.CardsOf(request) + " card"
	}
	if request.SameNuma && request.Count > 1 {
		cards += " of one NUMA node"
	}
	if request.Whole() {
		return cards + " idle"
	}
	share := fmt.Sprintf("%d%% of the memory", request.MemoryPercent)
	if request.MemoryMib > 0 {
		share = gibibytes(request.MemoryMib)
	}
	if request.CorePercent > 0 {
		share += fmt.Sprintf(", %d%% of the cores", request.CorePercent)
	}
	return share + " and a slot free on " + cards
}
