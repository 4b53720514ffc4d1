package packing

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

func TestStagesAreMeansOverTheSeeds(t *testing.T) {
	pod := workload.TracePod{Cards: 1, Milli: 400}
	placed, dropped := Placement{Pod: pod, Node: "n"}, Placement{Pod: pod}
	stages := Result{capacity: 1000, Runs: []Run{
		{Placements: []Placement{placed, placed, dropped}}, {Placements: []Placement{placed, dropped, dropped}},
	}}.Stages()
	for percent, want := range map[int]Stage{39: {0, 0}, 40: {40, 0}, 100: {60, 20}, 130: {60, 40}} {
		require.InDelta(t, want.Allocated, stages[percent].Allocated, 1e-9, percent)
		require.InDelta(t, want.Lost, stages[percent].Lost, 1e-9, percent)
	}
}
