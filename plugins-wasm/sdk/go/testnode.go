package sdk

import "github.com/inlay-scheduler/inlay/plugins-wasm/abi"

// A TestNode stands in for the agent in a [Planner]'s unit tests, which need no Wasm. Like the agent, it passes on
// only what the manifest lists, and hands each plan's State and UnderPressure back with the next query.
type TestNode struct {
	server server
	last   *QosPlan
}

// NewTestNode starts a plugin with a configuration, which may be empty. The error is the plugin's refusal of it.
func NewTestNode(manifest Manifest, planner Planner, json string) (*TestNode, error) {
	n := &TestNode{server: newPlannerServer(manifest.CloneVT(), planner)}
	return n, n.server.configure(encode(&abi.Configuration{Json: []byte(json)}))
}

// Plan returns the plan for one sample.
func (n *TestNode) Plan(query *QosQuery) *QosPlan {
	view := n.server.manifest.QosView(query)
	view.State, view.UnderPressure = n.last.GetState(), n.last.GetUnderPressure()
	n.last = n.server.planFor(view)
	return n.last
}
