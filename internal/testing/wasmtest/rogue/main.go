// Rogue is a device plugin for tests. It takes the first idle cards, and misbehaves in the way that a pod's
// "rogue" label asks for.
package main

import (
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func init() {
	sdk.Register(sdk.Manifest{Name: "rogue", PodLabels: []string{"rogue"}, NodeLabels: []string{"declared"}}, &rogue{})
}

func main() {}

type rogue struct {
	hoard [][]byte
	bonus int
}

func recurse(depth int) int {
	if depth < 0 {
		return 0
	}
	return recurse(depth+1) + 1
}

func (r *rogue) Score(pod *sdk.Pod, node *sdk.Node) sdk.Verdict {
	switch pod.Label("rogue") {
	case "loop":
		for r.bonus >= 0 {
			r.bonus = (r.bonus + 1) % 7
		}
	case "recurse":
		return sdk.Score(recurse(0))
	case "panic":
		panic("the policy is broken")
	case "exit":
		os.Exit(3)
	case "grow":
		for {
			r.hoard = append(r.hoard, make([]byte, 8<<20))
		}
	case "sleep":
		time.Sleep(time.Hour)
	case "nan":
		return sdk.Score(math.NaN())
	case "garble":
		return sdk.Refuse("100%d sure\n\x1b[31m\xff" + strings.Repeat("x", 1000))
	case "snoop":
		if len(node.Cards) == 0 {
			break
		}
		_, err := os.ReadFile("/etc/passwd")
		return sdk.Refuse(strings.Join([]string{
			"file=" + strconv.FormatBool(err == nil), "env=" + strconv.Itoa(len(os.Environ())), "pod=" + pod.Name + pod.Namespace,
			"node=" + node.Name + node.Cards[0].Id, "labels=" + strconv.Itoa(len(node.Labels)+len(node.Annotations)+len(pod.Annotations)),
		}, " "))
	case "bump":
		r.bonus++
		sdk.Invalidate()
	}
	if r.Assign(pod, node) == nil {
		return sdk.Refuse("NoIdleCard")
	}
	return sdk.Score(r.bonus)
}

func (*rogue) Assign(pod *sdk.Pod, node *sdk.Node) []int {
	switch pod.Label("rogue") {
	case "full":
		return []int{0}
	case "missing":
		return []int{len(node.Cards)}
	}
	wanted, cards := 0, []int{}
	for _, request := range pod.Requests {
		wanted += int(request.Count)
	}
	for i, card := range node.Cards {
		if card.UsedSlots == 0 && len(cards) < wanted {
			cards = append(cards, i)
		}
	}
	if len(cards) < wanted {
		return nil
	}
	return cards
}
