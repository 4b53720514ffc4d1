package qos

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Report says what a cycle found and did.
type Report struct {
	// Idle is set if there were no rules and nothing to undo, so that no sample was taken.
	Idle bool
	// First is set if the sample had no rates, so that nothing was decided.
	First bool
	// Plans counts the plugin's answers. Without one, Rules and UnderPressure are not set.
	Plans         int
	Rules         []RuleReport
	UnderPressure bool

	Evicted []Evicted
	// Steps holds what was done or tried.
	Steps []Step

	Measuring, Deciding time.Duration
	// Err joins everything that failed. A disruption budget's refusal is not a failure.
	Err error
}

// RuleReport is one rule in one cycle.
type RuleReport struct {
	Name   string
	Status abi.RuleStatus
	// Blind is set if the rule had no series, and High if one was above the watermark.
	Blind, High bool
}

// Evicted is a pod whose eviction was granted.
type Evicted struct {
	Pod *corev1.Pod
	// GraceSeconds may be crane.OwnGrace.
	GraceSeconds int64
}

// An Executor is a kind of step, named as in Crane's metrics.
type Executor string

// The executors.
const (
	Schedule Executor = "schedule"
	Evict    Executor = "evict"
	Throttle Executor = "throttle"
)

// A Step is a change to the node, to a pod or to a container.
type Step struct {
	Executor Executor
	// Restores is set if it undoes another.
	Restores bool
	Failed   bool
	Took     time.Duration
}

func (r *Report) fail(err error) { r.Err = errors.Join(r.Err, err) }

// step runs and records one.
func (r *Report) step(executor Executor, restores bool, run func() error) error {
	started := time.Now()
	err := run()
	r.Steps = append(r.Steps, Step{Executor: executor, Restores: restores, Failed: err != nil, Took: time.Since(started)})
	return err
}
