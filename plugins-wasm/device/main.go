// Device is Inlay's built-in device plugin. It decides which node and which cards a pod gets.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

func init() {
	sdk.Register(sdk.Manifest{
		Name:           "device",
		Version:        "1",
		Claims:         true,
		PodAnnotations: []string{nodePolicyKey, cardPolicyKey, weightsKey},
	}, newPlugin())
}

func main() {}

type plugin struct {
	policy   policy
	defaults hamiPolicy
	mix      *mix
	// fixedMix is set when the configuration gave the mix, which is then never learnt.
	fixedMix bool

	kinds  map[kindKey]*kind
	nodes  sdk.Memo[*nodeInfo]
	search search
}

func newPlugin() *plugin {
	return &plugin{policy: pack{}, mix: newMix(nil), kinds: map[kindKey]*kind{}}
}

func (p *plugin) Score(pod *sdk.Pod, node *sdk.Node) sdk.Verdict {
	info, reason := p.admit(pod, node)
	if reason != "" {
		return sdk.Refuse(reason)
	}
	if p.search.lone {
		if score, best := p.search.scoreLone(info); best != nil {
			return sdk.Score(score)
		}
	}
	if reason := p.search.run(info); reason != "" {
		return sdk.Refuse(reason)
	}
	return sdk.Score(p.search.nodeScore())
}

func (p *plugin) Assign(pod *sdk.Pod, node *sdk.Node) []int {
	info, reason := p.admit(pod, node)
	if reason == "" && p.search.lone && pod.Requests[0].Count == 1 {
		if _, best := p.search.scoreLone(info); best != nil {
			return []int{int(best.position)}
		}
	}
	if reason != "" || p.search.run(info) != "" {
		return nil
	}
	return append([]int{}, p.search.chosen...)
}

// admit readies p.search for the pod, and returns the node to search or why there is no need to.
func (p *plugin) admit(pod *sdk.Pod, node *sdk.Node) (*nodeInfo, string) {
	// The host asks about one pod for many nodes in a row.
	if p.search.pod != pod {
		p.search.begin(pod, p.policy, p.mix, p.defaults)
	}
	switch {
	case p.search.invalid != "":
		return nil, p.search.invalid
	case pod.CpuMilli > 0 && pod.CpuMilli > node.CpuMilli-node.UsedCpuMilli:
		return nil, "Insufficient cpu"
	case pod.MemoryBytes > 0 && pod.MemoryBytes > node.MemoryBytes-node.UsedMemoryBytes:
		return nil, "Insufficient memory"
	}
	return p.nodes.Get(node, p.describe), ""
}

func (p *plugin) LearnMix(shapes []*sdk.Shape) {
	if p.fixedMix {
		return
	}
	// Every change empties the host's cache, so small ones are not worth adopting.
	const worthwhile = 0.05
	if next := newMix(p.policy.(measure).typical(shapes)); next.distance(p.mix) > worthwhile {
		p.mix, p.search.pod = next, nil
		sdk.Invalidate()
	}
}
