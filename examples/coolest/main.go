// Coolest keeps pods off hot nodes.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

const inlet = "example.com/inlet-celsius"

func init() {
	sdk.Register(sdk.Manifest{Name: "coolest", NodeLabels: []string{inlet}, IgnoresUse: true}, coolest{})
}

type coolest struct{}

func (coolest) Score(_ *sdk.Pod, node *sdk.Node) sdk.Verdict {
	celsius := node.LabelInt(inlet, 25)
	if celsius > 35 {
		return sdk.Refuse("InletTooHot")
	}
	return sdk.Score(35 - celsius)
}

func main() {}
