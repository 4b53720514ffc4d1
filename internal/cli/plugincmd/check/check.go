// Package check tests a module against the contract, on a made-up cluster.
//
// It asks two instances the same questions. The first reaches the cluster's final state by a detour and is asked along
// the way. The second is told only the final state, as after a fault or a swap, and is asked in the opposite order.
// A third does as the second did while its clock races, which must change no answer.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// exercises asks each role's questions, through session.call, and gives the answers to session.record.
var exercises = map[abi.Role]func(*session){
	abi.Role_ROLE_SCORE:  exerciseScorer,
	abi.Role_ROLE_DEVICE: exerciseScorer,
	abi.Role_ROLE_QUOTA:  exerciseKeeper,
	abi.Role_ROLE_QOS:    exercisePlanner,
	abi.Role_ROLE_QUEUE:  exerciseQueue,
}

// Options configures a check.
type Options struct {
	// Config is the plugin's JSON, if any.
	Config []byte
	// Values are tried in the plugin's labels and annotations, beside the usual ones.
	Values []string
	// Log gets what the plugin prints.
	Log io.Writer
}

// Run returns an error if the module does not load. What goes wrong later is in the report.
func Run(ctx context.Context, runtime *sandbox.Runtime, wasm []byte, options Options) (*Report, error) {
	if len(options.Values) > mostValues {
		return nil, fmt.Errorf("--value is given %d times, but the limit is %d", len(options.Values), mostValues)
	}
	logger := funcr.New(func(_, line string) { fmt.Fprintln(options.Log, line) }, funcr.Options{LogInfoLevel: new("")})
	plugin, err := guest.Load(logr.NewContext(ctx, logger), runtime, wasm, guest.Config(options.Config))
	if err != nil {
		return nil, err
	}
	defer plugin.Release()
	exercise := exercises[plugin.Role()]
	if exercise == nil {
		return nil, fmt.Errorf("there is no check for the %s role", guest.RoleName(plugin.Role()))
	}
	report := newReport(plugin, len(wasm))
	common := session{Plugin: plugin, ctx: ctx, report: report, values: append(slices.Clone(options.Values), usualValues...)}
	if plugin.Role() == abi.Role_ROLE_QUEUE {
		if common.history, err = common.writeHistory(ctx, runtime); err != nil {
			return nil, fmt.Errorf("running the built-in queue policy: %w", err)
		}
	}
	run := func(s session) map[string]answer {
		s.answers, plugin.Pods = map[string]answer{}, s.podChanges
		exercise(&s)
		plugin.Close()
		return s.answers
	}
	detour, racing := common, common
	detour.detour, racing.racing, racing.report = true, true, newReport(plugin, len(wasm))
	first, second := run(detour), run(common)
	if report.Faults.Count > 0 {
		return report, context.Cause(ctx)
	}
	if before, after := first[orderQuestion], second[orderQuestion]; before != after {
		report.OrderDifferences.add("the workloads %s, but from a new instance %s", before.text, after.text)
		first[orderQuestion] = after
	}
	if !plugin.Manifest.Uncacheable {
		report.RunDifferences.compare(first, second, "from a new instance")
	}
	report.ClockDifferences.compare(second, run(racing), "when its clock is set ahead")
	report.Faults = racing.report.Faults
	return report, context.Cause(ctx)
}

// compare adds each question that the later run answered otherwise.
func (f *Findings) compare(earlier, later map[string]answer, when string) {
	for _, question := range slices.Sorted(maps.Keys(later)) {
		if before, after := earlier[question].text, later[question].text; before != after {
			f.add("%s: %s, but %s %s", question, before, when, after)
		}
	}
}

// A session is one run of an exercise.
type session struct {
	*guest.Plugin
	ctx    context.Context
	report *Report
	values []string
	detour bool
	// racing moves the plugin's clock before each call, and racedLife is the instance whose clock has left 1970.
	racing    bool
	racedLife uint64
	// history is for the queue role, and is shared by all runs.
	history *history

	answers map[string]answer
	// epoch is the one that held when the last call began.
	epoch uint64
	// placed is every pod that has a node, and untold what has changed since the plugin was last told.
	placed []*abi.PlacedPod
	untold abi.PodChanges
}

type answer struct {
	text  string
	epoch uint64
}

// call brings the plugin up to date, measures one call, and reports whether both went well.
func (s *session) call(operation, about string, ask func() error) bool {
	const mostFaults = 5
	if s.report.Faults.Count >= mostFaults || s.ctx.Err() != nil {
		return false
	}
	if !s.measure("update", "while it was told of the mix or of placed pods", s.Prepare) {
		return false
	}
	if s.racing {
		s.race()
	}
	s.epoch = s.Epoch()
	return s.measure(operation, about, ask)
}

func (s *session) measure(operation, about string, work func() error) bool {
	calls, fuel, life, dateReads := s.Stats.Calls.Load(), s.Stats.Fuel.Load(), s.Life(), s.DateReads()
	err := work()
	// What a library does while the module starts is no part of an answer.
	if s.Life() == life && s.DateReads() > dateReads || lackedClock(err) {
		s.report.ClockReads.add("%s", about)
	}
	if err != nil {
		s.report.Faults.add("%s: %v", about, errors.Unwrap(err))
		return false
	}
	s.report.count(operation, s.Stats.Calls.Load()-calls, s.Stats.Fuel.Load()-fuel, s.Stats.MemoryBytes.Load())
	return true
}

// record keeps the last call's answer, and compares it with the one that the scheduler would have cached.
func (s *session) record(question, text string) {
	old, asked := s.answers[question]
	if asked && old.epoch == s.epoch && old.text != text && !s.Manifest.Uncacheable {
		s.report.CacheDifferences.add("%s: %s, but the cache has %s", question, text, old.text)
	}
	s.answers[question] = answer{text, s.epoch}
}

// inOrder returns the numbers below n, from the top in the second run.
func (s *session) inOrder(n int) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	if !s.detour {
		slices.Reverse(order)
	}
	return order
}

// settle places the sample pods. On the detour it places more and takes those away again, and calls ask before each step.
func (s *session) settle(ask func()) {
	const copies = 8
	var staying, leaving []*abi.PlacedPod
	for i, pod := range s.pods() {
		for range copies {
			placed := &abi.PlacedPod{Id: uint64(len(staying) + len(leaving) + 1), Pod: pod, Node: nodeName(i)}
			for _, request := range pod.Requests {
				placed.GpuMilli += 10 * int64(request.Count*max(request.CorePercent, 10))
			}
			if placed = s.Manifest.PlacedView(placed); placed.Id%copies == 0 {
				staying = append(staying, placed)
			} else {
				leaving = append(leaving, placed)
			}
		}
	}
	if s.detour {
		ask()
		s.placed = slices.Concat(leaving, staying)
		s.untold.Placed = s.placed
		ask()
		for _, pod := range leaving {
			s.untold.Removed = append(s.untold.Removed, pod.Id)
		}
	} else {
		s.untold.Placed = staying
	}
	s.placed = staying
}

func (s *session) podChanges(all bool) *abi.PodChanges {
	changes := s.untold
	if s.untold = (abi.PodChanges{}); all {
		return &abi.PodChanges{Placed: s.placed}
	}
	return &changes
}
