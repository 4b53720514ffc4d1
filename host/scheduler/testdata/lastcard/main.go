// Lastcard is a device plugin from before claims. It gives a pod the last card of a node, whatever that is.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

func init() { sdk.Register(sdk.Manifest{Name: "lastcard"}, lastCard{}) }

func main() {}

type lastCard struct{}

func (lastCard) Assign(_ *sdk.Pod, node *sdk.Node) []int { return []int{len(node.Cards) - 1} }

func (lastCard) Score(_ *sdk.Pod, node *sdk.Node) sdk.Verdict {
	if reason := node.Cards[len(node.Cards)-1].Unavailable; reason != "" {
		return sdk.Refuse(reason)
	}
	return sdk.Score(0)
}
