package crane

import (
	"encoding/json"
	"math"
	"unicode/utf8"
)

// OwnGrace is an Action's GraceSeconds if each pod keeps its own.
const OwnGrace = -1

// An Action is an AvoidanceAction. One that neither throttles nor evicts only taints the node.
type Action struct {
	Name            string
	CooldownSeconds int64

	Throttles                     bool
	MinCPUPercent, StepCPUPercent int64

	Evicts       bool
	GraceSeconds int64
}

type actionSpec struct {
	CoolDownSeconds *int64 `json:"coolDownSeconds"`
	Throttle        *struct {
		CPU struct {
			Min  *int64 `json:"minCPURatio"`
			Step *int64 `json:"stepCPURatio"`
		} `json:"cpuThrottle"`
		Memory json.RawMessage `json:"memoryThrottle"`
	} `json:"throttle"`
	Eviction *struct {
		Grace *int64 `json:"terminationGracePeriodSeconds"`
	} `json:"eviction"`
	Description string `json:"description"`
}

// ReadAction reads an object's JSON.
func ReadAction(text []byte) (Action, *Findings) {
	const defaultCooldown, longestDescription = 300, 1024
	f := &Findings{}
	name, spec := decode[actionSpec](f, text, false)
	action := Action{
		Name: name, Throttles: spec.Throttle != nil, Evicts: spec.Eviction != nil, GraceSeconds: OwnGrace,
		CooldownSeconds: f.number(specPath.Child("coolDownSeconds"), spec.CoolDownSeconds, defaultCooldown, 1, math.MaxInt32),
	}
	if action.Throttles {
		path := specPath.Child("throttle", "cpuThrottle")
		action.MinCPUPercent = f.number(path.Child("minCPURatio"), spec.Throttle.CPU.Min, 0, 0, 100)
		action.StepCPUPercent = f.number(path.Child("stepCPURatio"), spec.Throttle.CPU.Step, 0, 0, 100)
		if action.StepCPUPercent == 0 {
			f.warn(path.Child("stepCPURatio"), "is 0, so no container is throttled below its present use or limit")
		}
		f.ignored(specPath.Child("throttle"), map[string]json.RawMessage{"memoryThrottle": spec.Throttle.Memory})
	}
	if action.Evicts {
		action.GraceSeconds = f.number(specPath.Child("eviction", "terminationGracePeriodSeconds"), spec.Eviction.Grace, OwnGrace, 0, math.MaxInt32)
	}
	if n := utf8.RuneCountInString(spec.Description); n > longestDescription {
		f.fail(specPath.Child("description"), "has %d characters; write at most %d", n, longestDescription)
	}
	return action, f
}
