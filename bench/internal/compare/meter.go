package compare

import (
	"cmp"
	"sync"
	"time"

	"github.com/inlay-scheduler/inlay/bench/internal/process"
)

// A meter reads a contestant's cost from its first decision on. What came before grows with the cluster, not with
// the pods.
type meter struct {
	subject  process.Subject
	profiled bool

	once  sync.Once
	first process.Reading
	err   error
}

func startMeter(subject process.Subject, profiled bool) *meter {
	m := &meter{subject: subject, profiled: profiled}
	if profiled {
		m.err = subject.StartProfiles()
	}
	return m
}

// counting returns step with the first reading added.
func (m *meter) counting(step func()) func() {
	return func() {
		m.once.Do(func() {
			if m.err == nil {
				m.first, m.err = m.subject.Read(false)
			}
		})
		step()
	}
}

// perPod returns the milliseconds of CPU so far for each of so many pods.
func (m *meter) perPod(pods int) float64 {
	last, err := m.subject.Read(false)
	m.err = cmp.Or(m.err, err)
	return milliseconds(last.CPU-m.first.CPU) / float64(pods)
}

// stop returns the meter's first error.
func (m *meter) stop() (profiles process.Profiles, err error) {
	if m.profiled {
		profiles, err = m.subject.StopProfiles()
	}
	return profiles, cmp.Or(m.err, err)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
