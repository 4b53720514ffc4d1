package sdk

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

type roomiest struct{}

func (roomiest) Score(pod *Pod, node *Node) Verdict {
	if pod.CpuMilli > node.CpuMilli {
		return Refuse("TooSmall")
	}
	return Score(node.CpuMilli - pod.CpuMilli)
}

// A plugin is plain Go, so its tests need no Wasm.
func Example() {
	pod := &Pod{CpuMilli: 30}
	fmt.Println(roomiest{}.Score(pod, &Node{CpuMilli: 100}).Value(), roomiest{}.Score(pod, &Node{CpuMilli: 10}).Reason())
	// Output: 70 TooSmall
}

func TestNodesAreKeptUntilTheirSlotIsReused(t *testing.T) {
	s := newServer(&Manifest{}, roomiest{}, nil)
	ask := func(nodes []*Node, slots ...uint32) *abi.Scores {
		request, err := (&abi.Query{Pod: &Pod{CpuMilli: 5}, Nodes: nodes, Slots: slots}).MarshalVT()
		require.NoError(t, err)
		defer clear(request) // The host reuses its buffer.
		return s.serve(abi.Op_OP_SCORE, request).Scores
	}
	require.Equal(t, &abi.Scores{Values: []float32{2, 0, 0}, Refusals: []uint32{0, 1, 1}, Reasons: []string{"TooSmall"}},
		ask([]*Node{{Slot: 3, CpuMilli: 7, Name: "kept"}, {Slot: 1, CpuMilli: 1}}, 3, 1, 1))
	require.Equal(t, []float32{2, 4}, ask([]*Node{{Slot: 1, CpuMilli: 9}}, 3, 1).Values)
	require.Equal(t, "kept", s.nodes[3].Name)
}

func TestWhatAPluginCannotDoIsAnError(t *testing.T) {
	require.Contains(t, new(server).serve(abi.Op_OP_DESCRIBE, nil).Error, "call sdk.Register from init")
	s := newServer(&Manifest{}, roomiest{}, nil)
	require.Equal(t, []abi.Role{abi.Role_ROLE_SCORE}, s.serve(abi.Op_OP_DESCRIBE, nil).Manifest.Roles)
	request, err := (&abi.Configuration{Json: []byte("{}")}).MarshalVT()
	require.NoError(t, err)
	require.Equal(t, "this plugin takes no configuration", s.serve(abi.Op_OP_CONFIGURE, request).Error)
}

func TestMemoFollowsTheNode(t *testing.T) {
	var memo Memo[int]
	calls := 0
	count := func(*Node) int { calls++; return calls }
	first, second := &Node{Slot: 2}, &Node{Slot: 2}
	require.Equal(t, []int{1, 1, 2}, []int{memo.Get(first, count), memo.Get(first, count), memo.Get(second, count)})
}

// forgetful counts pods, but never calls Invalidate.
type forgetful struct{ pods int }

func (f *forgetful) PodPlaced(*PlacedPod)  { f.pods++ }
func (f *forgetful) PodRemoved(*PlacedPod) { f.pods-- }
func (f *forgetful) Score(_ *Pod, node *Node) Verdict {
	return Score(f.pods + node.LabelInt("listed", 0) + node.LabelInt("unlisted", 0) + len(node.Name))
}

func TestTheTestHostHidesAndCachesAsTheSchedulerDoes(t *testing.T) {
	host, err := NewTestHost(Manifest{NodeLabels: []string{"listed"}}, &forgetful{}, "")
	require.NoError(t, err)
	node := &Node{Name: "hidden", Labels: []*Pair{{Key: "listed", Value: "10"}, {Key: "unlisted", Value: "200"}}}
	require.Equal(t, Score(10), host.Score(&Pod{}, node))
	host.Place(&PlacedPod{Id: 1})
	require.Equal(t, Score(10), host.Score(&Pod{Name: "same-shape"}, node))
	Invalidate()
	require.Equal(t, Score(11), host.Score(&Pod{}, node))

	_, err = NewTestHost(Manifest{}, roomiest{}, "{}")
	require.ErrorContains(t, err, "takes no configuration")
}
