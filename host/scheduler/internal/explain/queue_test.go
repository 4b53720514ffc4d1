package explain

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

func TestALongLineIsCutButANamespaceKeepsItsPlaces(t *testing.T) {
	line := make([]explanation.Waiter, 50_000)
	for i := range line {
		line[i] = explanation.Waiter{Namespace: "busy", Position: i + 1, Reason: strings.Repeat("<", 2000)}
	}
	line[49_999].Namespace = "quiet"
	e := &explanation.Explanation{Spec: explanation.Question{Queue: &explanation.QueueQuestion{}}}
	e.Namespace = "quiet"
	require.Equal(t, &explanation.Queue{Version: 1, Workloads: []explanation.Waiter{
		{Namespace: "quiet", Position: 50_000, Reason: strings.Repeat("<", 512)},
	}}, queueOf(line, e))

	e.Spec.Queue.AllNamespaces = true
	all := queueOf(line, e)
	text, err := json.Marshal(all.Workloads)
	require.NoError(t, err)
	require.InDelta(t, 1<<20-2000, len(text), 2000)
	require.Equal(t, len(all.Workloads), all.Workloads[len(all.Workloads)-1].Position)
	require.Equal(t, len(line), len(all.Workloads)+all.Omitted)
}
