package scheduler

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/inlay-scheduler/inlay/internal/sim/audit"
)

const simMoveRate = 3

// A simMove is the eviction of a job's pod, which is to run again elsewhere.
type simMove struct {
	at  time.Time
	job *simJob
	// nodes and quota are as they were then.
	nodes   int
	quota   [2]int
	checked bool
}

// evicting takes an eviction that is about to be made.
func (a *simAudit) evicting(eviction *policyv1.Eviction) {
	_, name, moves := audit.MovedFor(eviction)
	if !moves {
		return
	}
	named := func(name string) *corev1.Pod {
		return a.pods[slices.IndexFunc(a.pods, func(pod *corev1.Pod) bool { return pod.Name == name })]
	}
	mover, now, found := named(eviction.Name), a.rig.clock.Now(), len(a.cards.Violations)
	a.cards.ObserveMove(mover, named(name))
	if len(a.cards.Violations) > found {
		a.report(wronglyMoved, "%s", a.cards.Violations[found])
	}
	job := a.jobOf(mover)
	a.moves = append(a.moves, &simMove{at: now, job: job, nodes: a.nodeChanges, quota: a.quotas[job.quota]})
	if i := len(a.moves) - 1 - simMoveRate; i >= 0 && now.Sub(a.moves[i].at) < time.Minute && a.lastFailure.Before(a.moves[i].at) {
		a.report(wronglyMoved, "%s is one too many in a minute", mover.Name)
	}
}

// checkMoves sees that each replacement has its place when it comes. That may be lost with a node, a write or a part of its
// quota, or to a pod that could have preempted it.
func (a *simAudit) checkMoves(staying map[string][]*corev1.Pod) {
	for _, move := range a.moves {
		pods := staying[move.job.name]
		if move.checked || len(pods) == 0 {
			continue
		}
		move.checked = true
		says := message(pods[0])
		excused := move.nodes != a.nodeChanges || move.quota != a.quotas[move.job.quota] || !a.lastFailure.Before(move.at) ||
			strings.Contains(says, "Insufficient quotas") || slices.ContainsFunc(a.pods, func(pod *corev1.Pod) bool {
			other := a.jobOf(pod)
			return other.quota == move.job.quota && other.priority > move.job.priority
		})
		if pods[0].Spec.NodeName == "" && !strings.Contains(says, "a place is kept for it") && !excused {
			a.report(wronglyMoved, "%s has no place: %s", pods[0].Name, says)
		}
	}
}
