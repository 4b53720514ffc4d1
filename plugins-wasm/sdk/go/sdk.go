// Package sdk is all that a Go plugin for Inlay needs. A plugin is a main package that calls [Register] from
// init, built with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o plugin.wasm .
//
// The interfaces that the plugin implements decide its roles. Its methods are called one at a time, must not
// change their arguments, and can be tested as plain Go. The host caches answers, so the same pod and node must
// get the same answer until the plugin calls [Invalidate]. A plugin has no clock: where time matters, as to a
// [QueuePolicy], it is an argument.
package sdk

import "github.com/inlay-scheduler/inlay/plugins-wasm/abi"

// The records that a plugin is given; package abi documents their fields.
type (
	// Manifest names a plugin and lists what it reads. Register fills in its Roles, Mix and PlacedPods.
	Manifest = abi.Manifest
	// Pod is a pod's shape.
	Pod = abi.Pod
	// Request is what one container wants from one vendor.
	Request = abi.Request
	// Grant is what a request takes of the cards of one variant.
	Grant = abi.Grant
	// Node is a node's state. The same pointer is passed for as long as that state is in use.
	Node = abi.Node
	// Card is one of a node's devices.
	Card = abi.Card
	// Budget is the most memory that a pod may take of one vendor's cards.
	Budget = abi.Budget
	// Link is how two cards are connected. Higher is faster.
	Link = abi.Link
	// Pair is a label or an annotation.
	Pair = abi.Pair
	// Shape is a kind of pod and how often it has arrived.
	Shape = abi.Shape
	// PlacedPod is a pod that holds something on a node.
	PlacedPod = abi.PlacedPod
)

// The kinds of Link.
const (
	LinkSystem     = abi.Link_LINK_SYSTEM
	LinkNUMA       = abi.Link_LINK_NUMA
	LinkPCIeSwitch = abi.Link_LINK_PCIE_SWITCH
	LinkFabric     = abi.Link_LINK_FABRIC
)

// A Scorer has the score role.
type Scorer interface {
	// Score judges a node for a pod. The pod goes to the node with the highest weighted sum of all plugins'
	// scores that no plugin and no Kubernetes filter refuses.
	Score(pod *Pod, node *Node) Verdict
}

// An Assigner has the device role, and replaces the built-in device plugin.
type Assigner interface {
	Scorer
	// Assign is called for the chosen node. It returns positions in node.Cards: Count of them for each of the
	// pod's requests, in order. It returns nil if the pod does not fit. A card that cannot hold its request is
	// a fault.
	Assign(pod *Pod, node *Node) []int
}

// A Configurer takes settings.
type Configurer interface {
	// Configure is called once, before anything else, with the user's JSON or nothing. It may change what the
	// manifest asks to read. An error refuses the configuration and is shown to the user.
	Configure(json []byte, manifest *Manifest) error
}

// A MixLearner follows the cluster's workload.
type MixLearner interface {
	// LearnMix is called at growing intervals, with the most frequent shape first.
	LearnMix(shapes []*Shape)
}

// A PodWatcher follows the pods that have a node, whoever placed them. A new instance is told of all of them. Call
// [Invalidate] when one changes the plugin's answers.
type PodWatcher interface {
	PodPlaced(pod *PlacedPod)
	// PodRemoved is given the pointer that PodPlaced was.
	PodRemoved(pod *PlacedPod)
}

// A Verdict is a score or a refusal.
type Verdict struct {
	score  float32
	reason string
}

// Score accepts a node. Higher is better; 0 to 100 weighs the same as the built-in plugin.
func Score[Number int | int32 | int64 | float32 | float64](score Number) Verdict {
	// For a float, min and max are calls in Wasm.
	if score > abi.MaxScore {
		score = abi.MaxScore
	} else if score < -abi.MaxScore {
		score = -abi.MaxScore
	}
	return Verdict{score: float32(score)}
}

// Refuse rules a node out. The reason appears in the pod's events, counted over nodes.
func Refuse(reason string) Verdict {
	if reason == "" {
		reason = "Refused"
	}
	return Verdict{reason: reason}
}

// Value returns the score, which is 0 for a refusal.
func (v Verdict) Value() float64 { return float64(v.score) }

// Reason returns why the node was refused, or "" if it was not.
func (v Verdict) Reason() string { return v.reason }

// A module holds one plugin, and its exports are plain functions.
var registered server

// Register makes plugin the module's plugin. Call it from init: a module's main function never runs.
func Register(manifest Manifest, plugin Scorer) {
	registered = newServer(&manifest, plugin, nil)
}

// Invalidate tells the host that the plugin's answers have changed, so that it drops those it has cached.
func Invalidate() { registered.epoch++ }

// Log writes a line to the scheduler's log, within a rate limit.
func Log(line string) { hostLog(line) }

// A Memo keeps one value for each node state, for work that does not depend on the pod.
// The zero Memo is empty.
type Memo[T any] struct {
	entries []memoEntry[T]
}

type memoEntry[T any] struct {
	node  *Node
	value T
}

// Get returns the node's value, and calls compute if there is none.
func (m *Memo[T]) Get(node *Node, compute func(*Node) T) T {
	for int(node.Slot) >= len(m.entries) {
		m.entries = append(m.entries, memoEntry[T]{})
	}
	entry := &m.entries[node.Slot]
	if entry.node != node {
		entry.node, entry.value = node, compute(node)
	}
	return entry.value
}
