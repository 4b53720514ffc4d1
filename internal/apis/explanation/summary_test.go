package explanation

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMessageInOneSentence(t *testing.T) {
	for message, want := range map[string]string{
		WithSummary("0/2 nodes are available: 2 node(s) with [8/8 CardInsufficientMemory].", "All are taken; wait."):       "All are taken; wait.",
		"0/3 nodes are available: 1 Insufficient cpu, 2 Too many pods. preemption: 0/3 nodes are available: 3 No victims.": "No node takes it: Insufficient cpu; Too many pods.",
		"0/9 nodes are available: 4 Too many pods, 5 Insufficient cpu.":                                                    "No node takes it: Insufficient cpu; Too many pods.",
		"0/9 nodes are available: group ml/a waits until it has 4 pods.":                                                   "Group ml/a waits until it has 4 pods.",
		"Scheduling is blocked due to non-empty scheduling gates":                                                          "Scheduling is blocked due to non-empty scheduling gates",
	} {
		summary, details := Summarize(message)
		require.Equal(t, want, summary)
		require.Contains(t, []string{details, WithSummary(details, summary)}, message)
	}
}
