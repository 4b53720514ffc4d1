// This Inlay plugin gives each container the cards that it fills best. It replaces the built-in device plugin.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

// A plugin is sent only the labels and annotations that its manifest lists. Claims says that it places DRA claims
// too, which sdk.Pick knows how to.
var manifest = sdk.Manifest{Name: "my-plugin", Version: "0.1.0", Claims: true}

func init() { sdk.Register(manifest, policy{}) }

type policy struct{}

func fullness(card *sdk.Card) float64 {
	return 100 * float64(card.UsedMemoryMib) / float64(max(card.MemoryMib, 1))
}

// Assign names the cards on the chosen node.
func (policy) Assign(pod *sdk.Pod, node *sdk.Node) []int {
	return sdk.Pick(pod, node, func(request *sdk.Request, card *sdk.Card) float64 { return fullness(card.With(request)) })
}

// Score must refuse every node on which Assign would find no cards.
func (p policy) Score(pod *sdk.Pod, node *sdk.Node) sdk.Verdict {
	cards := p.Assign(pod, node)
	if cards == nil {
		return sdk.Refuse("NoCardFits")
	}
	score := 0.0
	for _, i := range cards {
		score += fullness(node.Cards[i]) / float64(len(cards))
	}
	return sdk.Score(score)
}

// A module's main function never runs.
func main() {}
