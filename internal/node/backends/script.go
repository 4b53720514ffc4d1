package backends

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"sync"
	"time"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/fake"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const (
	scriptVersion  = 1
	maxScriptBytes = 1 << 20
)

// A step sets the whole condition of some cards, from some time on.
type step struct {
	cards     []int
	after     time.Duration
	condition fake.Condition
}

// A script follows a file that scripts the fake backend. Its clock starts whenever the text changes.
type script struct {
	path  string
	card  hal.Card
	count int
	now   func() time.Time

	mu    sync.Mutex
	text  []byte
	since time.Time
	steps []step
}

func (s *script) conditions() (map[int]fake.Condition, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, err := configfile.ReadFile(s.path, maxScriptBytes)
	// An editor's save, or a shell's, leaves the file missing or empty for a moment.
	saving := s.text != nil && (errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0)
	if err != nil && !saving {
		return nil, err
	}
	if !saving && (s.text == nil || !bytes.Equal(text, s.text)) {
		steps, err := s.parse(text)
		if err != nil {
			return nil, err
		}
		s.text, s.steps, s.since = text, steps, s.now()
	}
	elapsed := s.now().Sub(s.since)
	conditions, began := map[int]fake.Condition{}, map[int]time.Duration{}
	for _, step := range s.steps {
		for _, card := range step.cards {
			if step.after <= elapsed && step.after >= began[card] {
				conditions[card], began[card] = step.condition, step.after
			}
		}
	}
	return conditions, nil
}

func (s *script) parse(text []byte) ([]step, error) {
	file, err := configfile.ParseYAML(s.path, text)
	if err != nil {
		return nil, err
	}
	var steps []step
	file.Read(configfile.Fields{
		"version": func(v configfile.Value) {
			if version := v.Int(1, math.MaxInt32); version != scriptVersion {
				v.Fail("version %d is unknown; this program reads version %d", version, scriptVersion)
			}
		},
		"steps": func(v configfile.Value) { v.OneOrMore(func(v configfile.Value) { steps = append(steps, s.step(v)) }) },
	})
	return steps, file.Err()
}

func (s *script) step(v configfile.Value) step {
	var step step
	c := &step.condition
	v.Read(configfile.Fields{
		"cards": func(v configfile.Value) {
			step.cards = []int{}
			v.OneOrMore(func(v configfile.Value) { step.cards = append(step.cards, int(v.Int(0, int64(s.count-1)))) })
		},
		"after": func(v configfile.Value) {
			var err error
			if step.after, err = time.ParseDuration(v.Text()); err != nil || step.after < 0 {
				v.Fail("after is %.40q; write a time such as 30s or 5m", v.Text())
			}
		},
		"fault":       func(v configfile.Value) { c.Fault = fake.Fault(v.Text()) },
		"partitions":  func(v configfile.Value) { c.Partitions = int(v.Int(1, 8)) },
		"mig":         func(v configfile.Value) { v.OneOrMore(func(v configfile.Value) { c.MIG = append(c.MIG, v.Text()) }) },
		"utilization": func(v configfile.Value) { c.Utilization = hal.Known(hal.Percent(v.Int(0, 100))) },
		"celsius":     func(v configfile.Value) { c.Temperature = hal.Known(hal.Celsius(v.Int(0, 200))) },
		"watts":       func(v configfile.Value) { c.Power = hal.Known(hal.Watts(v.Int(0, 10_000))) },
		"processes": func(v configfile.Value) {
			v.OneOrMore(func(v configfile.Value) { c.Processes = append(c.Processes, s.process(v)) })
		},
	})
	if err := c.Check(s.card); err != nil {
		v.Fail("%w", err)
	}
	if step.cards == nil {
		for i := range s.count {
			step.cards = append(step.cards, i)
		}
	}
	return step
}

func (s *script) process(v configfile.Value) hal.Process {
	var p hal.Process
	v.Read(configfile.Fields{
		"pid":         func(v configfile.Value) { p.PID = int(v.Int(1, math.MaxInt32)) },
		"memoryMiB":   func(v configfile.Value) { p.Memory = hal.Known(hal.MiB(v.Int(0, int64(s.card.Memory)))) },
		"utilization": func(v configfile.Value) { p.Utilization = hal.Known(hal.Percent(v.Int(0, 100))) },
	})
	if p.PID == 0 {
		v.Fail("a process needs a pid")
	}
	return p
}
