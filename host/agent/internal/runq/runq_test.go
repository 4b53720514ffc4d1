package runq

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf/btf"
	"github.com/stretchr/testify/require"
)

func TestQuantiles(t *testing.T) {
	var earlier Histogram
	require.Zero(t, earlier.Quantile(0.99))
	earlier.Add(5, time.Hour)
	h := earlier
	h.Add(98, 98*10*time.Microsecond)
	h.Add(2, 2*3*time.Millisecond)
	recent := h.Since(&earlier)
	require.Equal(t, 6980*time.Microsecond, recent.Total)
	// 98 waits are spread from 8 to 16 µs, and 2 from 2,048 to 4,096.
	require.InDelta(t, 8+8*50.0/98, recent.Quantile(0.5).Seconds()*1e6, 0.01)
	require.InDelta(t, 3072, recent.Quantile(0.99).Seconds()*1e6, 0.01)
	require.Equal(t, Bound(Buckets-1), h.Quantile(1))
}

// The object holds the text of the lines that it was compiled from, which shows most edits without a compiler.
func TestTheCommittedObjectMatchesItsSource(t *testing.T) {
	source, err := os.ReadFile("runq.c")
	require.NoError(t, err)
	spec, err := loadRunq()
	require.NoError(t, err)
	require.EqualValues(t, binary.Size(Histogram{}), spec.Maps["pods"].ValueSize)
	lines, compared := append([]string{""}, strings.Split(string(source), "\n")...), 0
	for _, program := range spec.Programs {
		for _, instruction := range program.Instructions {
			if line, known := instruction.Source().(*btf.Line); known && line.LineNumber() > 0 {
				require.Equal(t, lines[line.LineNumber()], line.Line(), "run make generate-bpf")
				compared++
			}
		}
	}
	require.Greater(t, compared, 30)
}
