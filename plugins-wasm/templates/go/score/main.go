// This Inlay plugin prefers nodes with a higher rank label, and keeps pods off those with a negative one.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

const rankLabel = "example.com/rank"

// A plugin is sent only the labels and annotations that its manifest lists.
var manifest = sdk.Manifest{Name: "my-plugin", Version: "0.1.0", NodeLabels: []string{rankLabel}}

func init() { sdk.Register(manifest, policy{}) }

type policy struct{}

// Score must give the same pod and node the same verdict, because the scheduler caches it.
func (policy) Score(_ *sdk.Pod, node *sdk.Node) sdk.Verdict {
	rank := node.LabelInt(rankLabel, 0)
	if rank < 0 {
		return sdk.Refuse("NegativeRank")
	}
	return sdk.Score(rank)
}

// A module's main function never runs.
func main() {}
