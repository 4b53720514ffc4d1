package workload

import (
	"fmt"
	"strings"
	"time"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// LoadKey is the pod annotation that scripts what a simulated pod uses. It is written like a profile's load.
const LoadKey = "inlay.dev/load"

const maxLoadSteps = 100

// Use is what a pod would take if nothing held it back. The cards' amounts are for each of them.
type Use struct{ CPUMilli, MemoryMiB, CardMemoryMiB, CardUtilization int64 }

// unchanged stands for an amount that a step does not name.
const unchanged = -1

type loadStep struct {
	after time.Duration
	Use
}

// A Load is a script, in the order of time.
type Load []loadStep

// ParseLoad reads a pod's annotation.
func ParseLoad(text string) (Load, error) {
	root, err := configfile.ParseYAML(LoadKey, []byte(text))
	if err != nil {
		return nil, err
	}
	root.Key = "a step"
	load := readLoad(root)
	return load, root.Err()
}

func readLoad(list configfile.Value) (load Load) {
	list.OneOrMore(func(v configfile.Value) {
		step := loadStep{Use: Use{unchanged, unchanged, unchanged, unchanged}}
		v.Read(configfile.Fields{
			"after": func(v configfile.Value) {
				if v.Text() != "0" && v.Text() != "0s" {
					step.after = time.Duration(readDuration(v))
				}
			},
			"cpu":             func(v configfile.Value) { step.CPUMilli = readCPU(v) },
			"memory":          func(v configfile.Value) { step.MemoryMiB = readMemory(v) },
			"cardMemoryMiB":   func(v configfile.Value) { step.CardMemoryMiB = v.Int(0, 1<<24) },
			"cardUtilization": func(v configfile.Value) { step.CardUtilization = v.Int(0, 100) },
		})
		if len(load) > 0 && step.after <= load[len(load)-1].after {
			v.Fail("this step is not after the one before it; give it a later after")
		} else if len(load) == maxLoadSteps {
			v.Fail("a load has at most %d steps", maxLoadSteps)
		}
		load = append(load, step)
	})
	return load
}

// At returns the use of a pod of some age, which starts from its usual one.
func (l Load) At(age time.Duration, use Use) Use {
	for _, step := range l {
		if step.after > age {
			break
		}
		use = Use{
			or(step.CPUMilli, use.CPUMilli), or(step.MemoryMiB, use.MemoryMiB),
			or(step.CardMemoryMiB, use.CardMemoryMiB), or(step.CardUtilization, use.CardUtilization),
		}
	}
	return use
}

func or(amount, before int64) int64 {
	if amount == unchanged {
		return before
	}
	return amount
}

// text returns the annotation for the load with every step put off, but for one that applies from the start.
func (l Load) text(delay time.Duration) string {
	steps := make([]string, len(l))
	for i, step := range l {
		var fields []string
		if step.after > 0 {
			fields = append(fields, fmt.Sprint("after: ", step.after+delay))
		}
		add := func(format string, amount int64) {
			if amount != unchanged {
				fields = append(fields, fmt.Sprintf(format, amount))
			}
		}
		add("cpu: %dm", step.CPUMilli)
		add("memory: %dMi", step.MemoryMiB)
		add("cardMemoryMiB: %d", step.CardMemoryMiB)
		add("cardUtilization: %d", step.CardUtilization)
		steps[i] = "{" + strings.Join(fields, ", ") + "}"
	}
	return "[" + strings.Join(steps, ", ") + "]"
}
