package scheduler

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

var (
	firstSeed     = flag.Uint64("sim.seed", 1, "the simulation's first seed")
	simPlacements = flag.Int("sim.placements", 1, "go on to further seeds until so many pods have been placed")
	simTime       = flag.Duration("sim.for", 0, "go on to further seeds for so long")
	simRounds     = flag.Int("sim.rounds", 3, "how many rounds each seed has")
	simTrace      = flag.Bool("sim.trace", false, "print every change")
)

func TestSimulation(t *testing.T) {
	skipVirtualTimeIfShort(t)
	started, placements, evictions, moves, seed := time.Now(), 0, 0, 0, *firstSeed
	for ; !t.Failed() && (placements < *simPlacements || time.Since(started) < *simTime); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed)
			w.play(*simRounds)
			placements, evictions, moves = placements+w.audit.placements, evictions+w.audit.evictions, moves+len(w.audit.moves)
			require.Empty(t, w.audit.violation(), "to see it again: go test ./host/scheduler -run 'TestSimulation$' -sim.seed %d -sim.rounds %d -sim.trace", seed, *simRounds)
		})
	}
	t.Logf("%d seeds, %d placements, %d evictions, of which %d moves", seed-*firstSeed, placements, evictions, moves)
	require.Positive(t, evictions)
	require.True(t, moves > 0 || *firstSeed != 1 || *simRounds < 3, "the default run is to cover moves")
}

func TestASeedReplaysExactly(t *testing.T) {
	audit := func(seed uint64) *simAudit {
		w := newWorld(t, seed)
		w.play(1)
		require.Empty(t, w.audit.violation())
		return w.audit
	}
	models, claims := audit(2), audit(3)
	require.Positive(t, models.reclaimedH100s, "this seed is to cover models")
	require.Positive(t, claims.sharings, "this seed is to cover shared claims")
	require.Equal(t, models.history, audit(2).history)
	require.Equal(t, claims.history, audit(3).history)
}

// Each case has the scheduler misread its pods, as a fault in it might.
func TestTheSimulationCatchesAFault(t *testing.T) {
	for invariant, distort := range map[string]func(pod *corev1.Pod, deleted bool) *corev1.Pod{
		overfilled: func(pod *corev1.Pod, _ bool) *corev1.Pod {
			if pod.DeletionTimestamp != nil {
				pod.Status.Phase = corev1.PodFailed
			}
			return pod
		},
		partlyBound: func(pod *corev1.Pod, _ bool) *corev1.Pod {
			if pod.Annotations[podgroup.MinKey] == "3" {
				pod.Annotations[podgroup.MinKey] = "2"
			}
			return pod
		},
		wronglyEvicted: func(pod *corev1.Pod, _ bool) *corev1.Pod {
			delete(pod.Labels, elasticquota.PreemptibleLabel)
			return pod
		},
		wronglyMoved: func(pod *corev1.Pod, _ bool) *corev1.Pod {
			consenting(pod)
			return pod
		},
		endlessWait: func(pod *corev1.Pod, _ bool) *corev1.Pod {
			if pod.DeletionTimestamp != nil {
				pod.DeletionTimestamp = new(metav1.NewTime(pod.DeletionTimestamp.Add(24 * time.Hour)))
			}
			return pod
		},
		idleRoom: func(pod *corev1.Pod, deleted bool) *corev1.Pod {
			if deleted && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && strings.HasSuffix(string(pod.UID), "7") {
				return nil
			}
			return pod
		},
	} {
		t.Run(invariant, func(t *testing.T) {
			for seed := range uint64(10) {
				w := newWorld(t, seed)
				w.distort = distort
				w.play(1)
				if strings.HasPrefix(w.audit.violation(), invariant) {
					return
				}
			}
			require.Fail(t, "ten seeds found nothing of the kind")
		})
	}
}
