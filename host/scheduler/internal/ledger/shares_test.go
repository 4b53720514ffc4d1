package ledger

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestNoPluginCanPlaceAShareThatTheNodeWouldRefuse(t *testing.T) {
	l := newLedger()
	l.SetNode(testkit.Node("mi300x", "MI300X", 1))
	l.SetNode(testkit.Node("simulated", "Z100", 2))
	// The agent takes over the second node with the same registration as HAMi's plugin had.
	for _, name := range []string{"hami", "agent"} {
		node := testkit.Registered(name, hal.DCU, "a,4,32768,100,DCU-Z100,0,true,0,hami:b,4,32768,100,DCU-Z100,0,true,1,hami:")
		node.Annotations[hami.HandOverKey] = string(hami.HandOverLock)
		l.SetNode(node.DeepCopy())
		node.Annotations[hami.HandOverKey] = name
		l.SetNode(node)
	}
	const several, small = "cannot be shared by a container with several cards", "has no share with so few cores"
	for _, test := range []struct {
		node    string
		want    testkit.Want
		refusal string
	}{
		{"agent", testkit.DCU(2, 2048, 25), several}, {"simulated", testkit.DCU(2, 2048, -1), several}, {"hami", testkit.DCU(2, 2048, 25), ""},
		{"agent", testkit.DCU(2, 0, -1), ""}, {"agent", testkit.DCU(1, 2048, 1), ""}, {"agent", testkit.DCU(1, 2048, 0), small},
		{"mi300x", testkit.AMD(1, 2048, 2), small}, {"mi300x", testkit.AMD(1, 2048, 3), ""},
	} {
		node, pod := l.Node(test.node), describe(t, testkit.Pod("p", test.want))
		room := RoomOf(node.Cards)
		require.Equal(t, test.refusal != "", room.Lacks(pod.Shape()), "%v", test)
		_, err := node.Allocate(pod, []uint32{0, 1}[:pod.Requests[0].Count])
		if test.refusal == "" {
			require.NoError(t, err, "%v", test)
		} else {
			require.ErrorContains(t, err, test.refusal)
		}
	}
}
