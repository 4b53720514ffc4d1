package check

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The size of the large queue.
const manyWorkloads, manyTeams = 20_000, 200

const orderQuestion = "the order"

// A queueing is an exercise of the queue role, on one instance.
type queueing struct {
	*session
	queueView
	now, askAt int64
}

func (s *session) newQueueing() *queueing {
	s.Close()
	return &queueing{session: s, queueView: newQueueView()}
}

// exerciseQueue plays the history on the detour. Otherwise it sends only the result, with the state that the detour saved.
func exerciseQueue(s *session) {
	if s.detour {
		if s.newQueueing().replay() {
			tryForeignStates(s)
			s.newQueueing().crowd()
		}
		return
	}
	q, query := s.newQueueing(), *s.history.final
	query.State = s.history.saved
	if s.report.Faults.Count == 0 && q.ask("start", "a new instance's first query", &query) != nil {
		q.keepHeld()
		q.keepDecisions()
	}
}

// ask returns nil after a fault.
func (q *queueing) ask(operation, about string, query *abi.QueueQuery) (plan *abi.QueuePlan) {
	q.receive(query)
	answered := q.call(operation, about, func() (err error) {
		if plan, err = q.Queue(query, q.size()); err != nil {
			return err
		}
		if err := q.adopt(plan); err != nil {
			return q.Fault(err)
		}
		return nil
	})
	if !answered {
		return nil
	}
	q.now, q.askAt = query.Now, plan.AskAt
	return plan
}

func (q *queueing) replay() bool {
	proposed := newQueueView()
	for i, step := range q.history.steps {
		about := fmt.Sprintf("minute %d of the sample queue", (step.Now-historyStart)/60)
		if !q.waitUntil(step.Now, about) {
			return false
		}
		query := *step
		if query.Save = i == historySteps; query.Save && (q.askAt == 0 || q.askAt > step.Now) {
			// In a quiet cluster this call might never come, so the plugin may not count on it to let a workload go.
			q.keepHeld()
		}
		plan := q.ask("decide", about, &query)
		if plan == nil {
			return false
		}
		proposed.receive(step)
		q.noteChanges(proposed)
		q.history.saved = plan.State
	}
	q.keepHeld()
	q.keepDecisions()
	return true
}

// waitUntil makes the calls that the plugin asks for before a time, or the first few.
func (q *queueing) waitUntil(time int64, before string) bool {
	const mostCalls = 20
	for i := 0; i < mostCalls && q.askAt != 0 && max(q.askAt, q.now+1) < time; i++ {
		query := &abi.QueueQuery{Now: max(q.askAt, q.now+1), GpuMilli: historyGpuMilli}
		if q.ask("decide, as asked", "a call that it asked for before "+before, query) == nil {
			return false
		}
	}
	return true
}

// tryForeignStates starts instances with what another version of the plugin could have saved.
func tryForeignStates(s *session) {
	own := s.history.saved
	for _, state := range [][]byte{own[:len(own)/2], {1}, []byte(`{"version":99}`), bytes.Repeat([]byte{0xff}, 64)} {
		query := *s.history.final
		query.State, query.Save = state, true
		s.newQueueing().ask("start", fmt.Sprintf("a start with the state %.16q, as from another version", state), &query)
	}
}

// crowd measures what a large queue costs to send, and what one more workload costs then.
func (q *queueing) crowd() {
	name := func(id uint64) string { return fmt.Sprint("namespace/team-", id%manyTeams) }
	query := &abi.QueueQuery{}
	for id := range uint64(manyTeams) {
		usage := []*abi.UsageDay{{Start: historyStart / day * day, CardSeconds: float64(id) * 3600}}
		query.Teams = append(query.Teams, &abi.Team{Name: name(id), WeightFactor: 1, Usage: usage})
	}
	const further = 5
	for id := uint64(1); id <= manyWorkloads+further; id++ {
		query.Now, query.GpuMilli, query.More = historyStart+int64(max(id, manyWorkloads)-manyWorkloads), historyGpuMilli, id < manyWorkloads
		w := q.workload(id, name(id), query.Now)
		w.Obstacle = abi.Obstacle_OBSTACLE_ROOM
		query.Workloads = append(query.Workloads, w)
		if query.More && len(query.Workloads) < guest.MaxQueueWorkloads {
			continue
		}
		operation := fmt.Sprintf("start with %d waiting", manyWorkloads)
		if id > manyWorkloads {
			operation = fmt.Sprintf("decide with %d waiting", manyWorkloads)
		}
		if q.ask(operation, fmt.Sprintf("a queue of %d workloads", id), query) == nil {
			return
		}
		query = &abi.QueueQuery{}
	}
}

func workloadName(w *abi.Workload) string {
	return describe(fmt.Sprintf("workload %d of team %s", w.Id, w.Team), w.Labels, w.Annotations)
}

// keepHeld keeps which workloads are held, unless that has been kept already.
func (q *queueing) keepHeld() {
	for _, w := range q.workloads {
		if question := "the hold on " + workloadName(w); q.answers[question].text == "" {
			q.answers[question] = answer{text: fmt.Sprint(w.Waits() && w.Decision.Held)}
		}
	}
}

// keepDecisions keeps who goes first and who is spared. Estimates, and the keys behind an order, may depend on the past.
func (q *queueing) keepDecisions() {
	q.answers[orderQuestion] = answer{text: fmt.Sprint(q.order())}
	for _, w := range q.workloads {
		if w.Runs() {
			text := fmt.Sprintf("victim tier %d, shielded for %d s", w.Decision.VictimTier, max(w.Decision.ShieldedUntil-q.now, 0))
			if w.Decision.MoveCostAfter(q.now-w.Start) == 0 {
				text += ", not to be moved"
			}
			q.answers[workloadName(w)] = answer{text: text}
		}
	}
}

// order returns the waiting workloads as they would be tried if none were held.
func (v queueView) order() (ids []uint64) {
	waiting := slices.DeleteFunc(inKeyOrder(v.workloads), func(w *abi.Workload) bool { return !w.Waits() })
	slices.SortStableFunc(waiting, func(a, b *abi.Workload) int {
		return cmp.Or(cmp.Compare(b.Decision.Tier, a.Decision.Tier), cmp.Compare(a.Decision.Key, b.Decision.Key))
	})
	for _, w := range waiting {
		ids = append(ids, w.Id)
	}
	return ids
}

// noteChanges reports where the plugin's decisions differ from the built-in policy's.
func (q *queueing) noteChanges(proposed queueView) {
	before := proposed.order()
	for place, id := range q.order() {
		noteChange(q.report, "place in line", workloadName(q.workloads[id]), slices.Index(before, id)+1, place+1)
	}
	for _, w := range inKeyOrder(q.workloads) {
		r, name, a, b := q.report, workloadName(w), proposed.workloads[w.Id].Decision, w.Decision
		noteChange(r, "tier", name, a.Tier, b.Tier)
		noteChange(r, "key", name, strconv.FormatFloat(a.Key, 'f', -1, 64), strconv.FormatFloat(b.Key, 'f', -1, 64))
		noteChange(r, "held", name, a.Held, b.Held)
		noteChange(r, "reason", name, fmt.Sprintf("%q", a.Reason), fmt.Sprintf("%q", b.Reason))
		noteChange(r, "keep", name, a.Keep, b.Keep)
		noteChange(r, "review", name, a.Review, b.Review)
		noteChange(r, "keep_until", name, a.KeepUntil, b.KeepUntil)
		noteChange(r, "lend_until", name, a.LendUntil, b.LendUntil)
		noteChange(r, "fill_seconds", name, a.FillSeconds, b.FillSeconds)
		noteChange(r, "expected_end", name, a.ExpectedEnd, b.ExpectedEnd)
		noteChange(r, "victim_tier", name, a.VictimTier, b.VictimTier)
		noteChange(r, "shielded_until", name, a.ShieldedUntil, b.ShieldedUntil)
		noteChange(r, "move_budget", name, a.MoveBudget, b.MoveBudget)
		noteChange(r, "move_budget_per_second", name, a.MoveBudgetPerSecond, b.MoveBudgetPerSecond)
		noteChange(r, "move_cost", name, a.MoveCost, b.MoveCost)
		noteChange(r, "move_cost_per_second", name, a.MoveCostPerSecond, b.MoveCostPerSecond)
	}
	for _, team := range inKeyOrder(q.teams) {
		noteChange(q.report, "weight_factor", "team "+team.Name, proposed.teams[team.Name].WeightFactor, team.WeightFactor)
	}
}

func noteChange[T comparable](r *Report, field, subject string, before, after T) {
	if before == after {
		return
	}
	i := slices.IndexFunc(r.Changes, func(c *Change) bool { return c.Field == field })
	if i < 0 {
		example := guest.PlainText(fmt.Sprintf("%s, from %v to %v", subject, before, after), longestExample)
		i, r.Changes = len(r.Changes), append(r.Changes, &Change{Field: field, Example: example, subjects: map[string]bool{}})
	}
	r.Changes[i].subjects[subject] = true
	r.Changes[i].Count = len(r.Changes[i].subjects)
}
