// Package shadow puts real decisions to a candidate plugin, away from the scheduling path, and keeps count of
// where it would have decided otherwise.
package shadow

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

const (
	// backlog bounds the decisions that wait for the candidate. Further ones are skipped.
	backlog = 64
	// mostRecent differences are kept.
	mostRecent = 10
)

// An Outcome is a decision as it was made and as the candidate would have made it. The zero Outcome is one that
// cannot be compared.
type Outcome struct {
	Pod     string `json:"pod"`
	Decided string `json:"decided"`
	Would   string `json:"would"`
}

// A Report counts decisions since the candidate was loaded.
type Report struct {
	Compared int64 `json:"compared"`
	Differed int64 `json:"differed"`
	// Skipped decisions came too fast, made the candidate fault, or were settled by something other than plugins.
	Skipped int64 `json:"skipped"`
	// Recent has the newest difference last.
	Recent []Outcome `json:"recent"`
}

// A Question asks the candidate about one decision. An error means that its instance has been discarded.
type Question func() (Outcome, error)

// A Comparison is the outcome for one pod.
type Comparison struct {
	Pod *corev1.Pod
	Outcome
}

// Questions is a Question about several decisions.
type Questions func() ([]Comparison, error)

type job struct {
	ask   Questions
	whole bool
}

// A Trial is safe for concurrent use.
type Trial struct {
	jobs     chan job
	stop     chan struct{}
	running  sync.WaitGroup
	differed func(*corev1.Pod, Outcome)

	mu     sync.Mutex
	report Report
	// told is set while the queued questions follow on from all that the instance has been told.
	told bool
}

// Start returns a trial that calls differed for each difference.
func Start(differed func(*corev1.Pod, Outcome)) *Trial {
	t := &Trial{jobs: make(chan job, backlog), stop: make(chan struct{}), differed: differed}
	t.running.Go(t.run)
	return t
}

// Stop waits for the question being asked.
func (t *Trial) Stop() {
	close(t.stop)
	t.running.Wait()
}

// Offer never waits for the candidate. If there is room it calls prepare, which captures the state that the decision
// was made in: all of it if whole is set, and otherwise what has changed since it was last called.
func (t *Trial) Offer(pod *corev1.Pod, prepare func(whole bool) Question) {
	t.OfferAll(func(whole bool) Questions {
		ask := prepare(whole)
		return func() ([]Comparison, error) {
			outcome, err := ask()
			return []Comparison{{pod, outcome}}, err
		}
	})
}

// OfferAll is Offer for several decisions.
func (t *Trial) OfferAll(prepare func(whole bool) Questions) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.jobs) == backlog {
		t.report.Skipped++
		return
	}
	t.jobs <- job{ask: prepare(!t.told), whole: !t.told}
	t.told = true
}

func (t *Trial) run() {
	for lost := false; ; {
		select {
		case <-t.stop:
			return
		case j := <-t.jobs:
			var comparisons []Comparison
			var err error
			if !lost || j.whole {
				comparisons, err = j.ask()
				lost = err != nil
			}
			if lost {
				comparisons = make([]Comparison, 1)
			}
			for _, c := range comparisons {
				if t.count(c.Pod, c.Outcome, err) {
					t.differed(c.Pod, c.Outcome)
				}
			}
		}
	}
}

func (t *Trial) count(pod *corev1.Pod, outcome Outcome, err error) (differed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.told = t.told && err == nil
	if err != nil || outcome == (Outcome{}) {
		t.report.Skipped++
		return false
	}
	t.report.Compared++
	if outcome.Decided == outcome.Would {
		return false
	}
	t.report.Differed++
	outcome.Pod = pod.Namespace + "/" + pod.Name
	t.report.Recent = append(t.report.Recent[max(0, len(t.report.Recent)-mostRecent+1):], outcome)
	return true
}

// Report returns the counts so far.
func (t *Trial) Report() Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	report := t.report
	report.Recent = slices.Clone(report.Recent)
	return report
}
