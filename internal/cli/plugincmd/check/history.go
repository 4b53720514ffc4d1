package check

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	day = 86_400
	// historyStart is two hours before a midnight, so that usage goes on into a new day.
	historyStart    = 20_833*day - 7200
	historySteps    = 48
	stepSeconds     = 300
	historyGpuMilli = 64_000
)

// A history is four hours of a crowded cluster, and then two in which nothing happens, under the built-in queue policy.
type history struct {
	// steps hold the changes, and final is their result as a new instance is sent it.
	steps []*abi.QueueQuery
	final *abi.QueueQuery
	// saved is the state that the plugin had at the end.
	saved []byte
}

// A sampleQueue makes up a history's changes. It starts whatever fits, whatever a plugin decides.
type sampleQueue struct {
	*session
	random    *rand.Rand
	teams     []*abi.Team
	workloads map[uint64]*abi.Workload
	lastID    uint64
}

func (s *session) writeHistory(ctx context.Context, runtime *sandbox.Runtime) (*history, error) {
	wasm, err := builtin.Queue()
	if err != nil {
		return nil, err
	}
	policy, err := guest.Load(ctx, runtime, wasm, guest.Config(nil))
	if err != nil {
		return nil, err
	}
	defer policy.Release()
	q := &sampleQueue{session: s, random: rand.New(rand.NewPCG(1, 1)), teams: sampleTeams(), workloads: map[uint64]*abi.Workload{}}
	h, decided := &history{}, newQueueView()
	for i := range historySteps + 1 {
		step := q.step(i)
		decided.receive(step)
		plan, err := policy.Queue(step, decided.size())
		if err == nil {
			err = decided.adopt(plan)
		}
		if err != nil {
			return nil, err
		}
		h.steps = append(h.steps, decided.passOn(step, plan))
	}
	last := h.steps[historySteps]
	h.final = &abi.QueueQuery{Now: last.Now, GpuMilli: last.GpuMilli, Teams: inKeyOrder(decided.teams), Workloads: inKeyOrder(decided.workloads)}
	return h, nil
}

// sampleTeams have used very different amounts. The second is removed halfway, and the last has no workloads of its own.
func sampleTeams() []*abi.Team {
	teams := []*abi.Team{
		{Name: "namespace/default"},
		{Name: "retired", IsQuota: true, MinGpuMilli: 8000, Weight: 8000},
		{Name: "research", IsQuota: true, Parent: "division", MinGpuMilli: 16_000, Weight: 48_000},
		{Name: "product", IsQuota: true, Parent: "division", MinGpuMilli: 16_000, Weight: 16_000, ShieldSeconds: 300},
		{Name: "unlimited", IsQuota: true, Weight: math.MaxInt64},
		{Name: "division", IsQuota: true, MinGpuMilli: 32_000, Weight: 64_000},
	}
	for i, cards := range []float64{0, 0.5, 40, 12, 4} {
		for ago := int64(14); ago >= 0; ago-- {
			teams[i].Usage = append(teams[i].Usage, &abi.UsageDay{Start: (historyStart/day - ago) * day, CardSeconds: cards * day})
		}
	}
	teams[0].Usage = nil
	return teams
}

// step returns the nth query. The first has no workload, and the last no change.
func (q *sampleQueue) step(n int) *abi.QueueQuery {
	const withoutNodes, clockSetBack, retirement = 10, 20, historySteps / 2
	step := &abi.QueueQuery{Now: historyStart + int64(n)*stepSeconds, GpuMilli: historyGpuMilli}
	switch n {
	case historySteps:
		step.Now += 7200
		return step
	case withoutNodes:
		step.GpuMilli = 0
	case clockSetBack:
		step.Now -= stepSeconds + 2
	case retirement:
		step.RemovedTeams, q.teams = []string{q.teams[1].Name}, slices.Delete(q.teams, 1, 2)
	}
	free := step.GpuMilli
	for _, w := range inKeyOrder(q.workloads) {
		if w.Runs() {
			q.charge(w, step.Now)
		}
		if slices.Contains(step.RemovedTeams, w.Team) || q.random.IntN(40) == 0 || w.Runs() && q.random.IntN(8) == 0 {
			ending := &abi.Ending{Id: w.Id}
			if w.Runs() {
				ending.Seconds, ending.Evicted = max(step.Now-w.Start, 0), w.Id%5 == 0
			}
			step.Endings = append(step.Endings, ending)
			delete(q.workloads, w.Id)
		} else if w.Runs() {
			free -= w.GpuMilli
		}
	}
	for _, w := range inKeyOrder(q.workloads) {
		before := w.Obstacle
		switch {
		case w.Runs() && w.Pods > 1 && w.Id%3 == 0:
			w.Obstacle = abi.Obstacle_OBSTACLE_ROOM // It has lost a member.
		case w.Runs():
		case w.GpuMilli > historyGpuMilli:
			w.Obstacle = abi.Obstacle_OBSTACLE_OTHER
		case w.Id%7 == 0:
			w.Obstacle = abi.Obstacle_OBSTACLE_QUOTA
		case w.GpuMilli > free:
			w.Obstacle = abi.Obstacle_OBSTACLE_ROOM
		default:
			w.Obstacle, w.Start, free = abi.Obstacle_OBSTACLE_UNSPECIFIED, step.Now, free-w.GpuMilli
		}
		if w.Obstacle != before {
			step.Workloads = append(step.Workloads, w.CloneVT())
		}
	}
	for range min(n, 4) {
		q.lastID++
		q.workloads[q.lastID] = q.workload(q.lastID, q.teams[q.random.IntN(len(q.teams)-1)].Name, step.Now)
		step.Workloads = append(step.Workloads, q.workloads[q.lastID].CloneVT())
	}
	for _, team := range q.teams {
		team.WeightFactor = 1
		step.Teams = append(step.Teams, team.CloneVT())
	}
	return step
}

// charge adds a step's card time to the usage of a workload's team.
func (q *sampleQueue) charge(w *abi.Workload, now int64) {
	for _, team := range q.teams {
		if team.Name != w.Team {
			continue
		}
		if today := now / day * day; len(team.Usage) == 0 || team.Usage[len(team.Usage)-1].Start < today {
			team.Usage = append(team.Usage, &abi.UsageDay{Start: today})
		}
		team.Usage[len(team.Usage)-1].CardSeconds += float64(w.GpuMilli) / 1000 * stepSeconds
	}
}

// workload is mostly ordinary. Some want no card or more than there are, and some have extreme priorities or times.
func (s *session) workload(id uint64, team string, now int64) *abi.Workload {
	pick := func(values ...int64) int64 { return values[id%uint64(len(values))] }
	gpuMilli := pick(1000, 250, 8000, 1000, 0, 2000, 16_000, 1000, 4000, 500, 8000, 1000, 4_096_000)
	w := &abi.Workload{
		Id: id, Team: team, Obstacle: abi.Obstacle_OBSTACLE_UNTRIED, Pool: id % 2, Owner: id % 4, Service: id%4 == 1,
		Pods: int32(max(gpuMilli/8000, 1)), GpuMilli: gpuMilli, CpuMilli: 4 * gpuMilli, MemoryBytes: gpuMilli << 24,
		Priority:     int32(pick(0, 0, 0, 100, 0, 0, 0, -10, 0, 0, 1000, 0, 0, 0, math.MinInt32, 0, 2_000_001_000)),
		Arrival:      now + pick(0, -1, -20, 0, -100, 0, -400*day, 0, -5, 0, +30),
		LimitSeconds: pick(0, 3600, 0, 1, 0, 600, 0, 0, 7*day, 0, 0, 1800, 0, 0, 0, 0, 0, 0, math.MaxInt32),
		Namespace:    "default", Labels: s.pairs(s.Manifest.PodLabels, int(id)), Annotations: s.pairs(s.Manifest.PodAnnotations, int(id)),
	}
	w.Decision = &abi.Decision{Id: id, Tier: int64(w.Priority), VictimTier: int64(w.Priority), Key: float64(w.Arrival)}
	return s.Manifest.WorkloadView(w)
}

// A queueView is the teams and workloads that a plugin has been sent, with its decisions on them.
type queueView struct {
	teams     map[string]*abi.Team
	workloads map[uint64]*abi.Workload
}

func newQueueView() queueView { return queueView{map[string]*abi.Team{}, map[uint64]*abi.Workload{}} }

func (v queueView) size() int { return len(v.teams) + len(v.workloads) }

func (v queueView) receive(query *abi.QueueQuery) {
	for _, name := range query.RemovedTeams {
		delete(v.teams, name)
	}
	for _, team := range query.Teams {
		v.teams[team.Name] = team.CloneVT()
	}
	for _, ending := range query.Endings {
		delete(v.workloads, ending.Id)
	}
	for _, w := range query.Workloads {
		v.workloads[w.Id] = w.CloneVT()
	}
}

func (v queueView) adopt(plan *abi.QueuePlan) error {
	for _, decision := range plan.Decisions {
		if v.workloads[decision.Id] == nil {
			return fmt.Errorf("it decided on workload %d, which it was not sent or has ended", decision.Id)
		}
		v.workloads[decision.Id].Decision = decision
	}
	for _, decision := range plan.Teams {
		if v.teams[decision.Name] == nil {
			return fmt.Errorf("it decided on team %.70q, which it was not sent or has been removed", decision.Name)
		}
		v.teams[decision.Name].WeightFactor = decision.WeightFactor
	}
	return nil
}

// passOn returns what the next plugin is sent: all that a query or its plan has touched, as it is now decided.
func (v queueView) passOn(query *abi.QueueQuery, plan *abi.QueuePlan) *abi.QueueQuery {
	touched := newQueueView()
	touched.receive(query)
	for _, decision := range plan.Decisions {
		touched.workloads[decision.Id] = v.workloads[decision.Id]
	}
	for _, decision := range plan.Teams {
		touched.teams[decision.Name] = v.teams[decision.Name]
	}
	next := *query
	next.Teams, next.Workloads = inKeyOrder(touched.teams), inKeyOrder(touched.workloads)
	return next.CloneVT()
}

func inKeyOrder[K uint64 | string, V any](records map[K]V) (ordered []V) {
	for _, key := range slices.Sorted(maps.Keys(records)) {
		ordered = append(ordered, records[key])
	}
	return ordered
}
