package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

const heliosNodes = 117

func readHelios(t testing.TB) (jobs []run) {
	t.Helper()
	folder := os.Getenv("INLAY_HELIOS")
	file, err := os.Open(filepath.Join(folder, "jobs.csv"))
	if folder == "" || err != nil {
		testkit.Lacks(t, "the Helios trace in the folder named by INLAY_HELIOS")
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		number := func(column int) int64 {
			n, err := strconv.ParseInt(row[column], 10, 64)
			if err != nil {
				t.Fatal(err)
			}
			return n
		}
		jobs = append(jobs, run{team: row[1], submit: number(2), duration: max(number(3), 1), pods: int(number(4)), cards: int(number(5))})
	}
	return jobs
}

// shake drops one job in fifty, and moves the others by up to half an hour and their run times by up to a tenth.
func shake(jobs []run, seed uint64) (shaken []run) {
	random := rand.New(rand.NewPCG(seed, 0))
	for _, job := range jobs {
		job.submit += random.Int64N(30 * sdk.Minute)
		job.duration = int64(math.Ceil(float64(job.duration) * (0.9 + random.Float64()/5)))
		if random.IntN(50) > 0 {
			shaken = append(shaken, job)
		}
	}
	slices.SortStableFunc(shaken, func(a, b run) int { return cmp.Compare(a.submit, b.submit) })
	return shaken
}

func window(jobs []run, fromDay, toDay int64) (part []run) {
	for _, job := range jobs {
		if job.submit >= fromDay*sdk.Day && job.submit < toDay*sdk.Day {
			job.submit -= fromDay * sdk.Day
			part = append(part, job)
		}
	}
	return part
}

func withTrueLimits(jobs []run) []run {
	jobs = slices.Clone(jobs)
	for i := range jobs {
		jobs[i].limit = jobs[i].duration
	}
	return jobs
}

// figures holds waits in hours, and the percentage of card time that was allocated up to the last arrival.
type figures struct {
	mean, longest, small, allocation float64
	looks, decisions                 int
}

func TestHelios(t *testing.T) {
	jobs := readHelios(t)
	greedy, fifo, fair := measure(t, "greedy", jobs), measure(t, "fifo", jobs), measure(t, "fair", jobs)
	stated := measure(t, "fair", withTrueLimits(jobs))
	t.Logf("\ngreedy %+v\nfifo %+v\nfair %+v\nwith run times %+v", greedy, fifo, fair, stated)
	for claim, holds := range map[string]bool{
		"the mean wait is at most 0.9 of greedy's":    fair.mean <= 0.9*greedy.mean,
		"the mean wait is at most 0.17 of fifo's":     fair.mean <= 0.17*fifo.mean,
		"the longest wait is at most 0.6 of greedy's": fair.longest <= 0.6*greedy.longest,
		"small jobs wait at most half as long":        fair.small <= 0.5*greedy.small,
		"allocation is within 1.5 points":             fair.allocation >= greedy.allocation-1.5,
		"stated run times shorten the mean wait":      stated.mean < fair.mean,
		"stated run times shorten the longest wait":   stated.longest < fair.longest,
		"the schedule is the same twice":              fair == measure(t, "fair", jobs),
	} {
		if !holds {
			t.Error("it is not true that", claim)
		}
	}
}

// One trace's ratios are noisy, so these are held to their mean.
func TestHeliosShakenAndInParts(t *testing.T) {
	jobs := readHelios(t)
	traces := [][]run{shake(jobs, 11), shake(jobs, 12), shake(jobs, 13), shake(jobs, 14), window(jobs, 0, 11), window(jobs, 2, 14)}
	var mean, longest float64
	for _, trace := range traces {
		greedy, fair := measure(t, "greedy", trace), measure(t, "fair", trace)
		t.Logf("mean %.2f h of %.2f, longest %.0f h of %.0f", fair.mean, greedy.mean, fair.longest, greedy.longest)
		mean += fair.mean / greedy.mean / float64(len(traces))
		longest += fair.longest / greedy.longest / float64(len(traces))
	}
	if mean > 1 || longest > 0.6 {
		t.Errorf("on average the mean wait is %.2f of greedy's, and the longest %.2f", mean, longest)
	}
}

func measure(t testing.TB, policy string, jobs []run) figures {
	m := play(t, fmt.Sprintf(`{"policy": %q}`, policy), heliosNodes, jobs, year)
	f, small := figures{looks: m.looks, decisions: m.decisions}, 0.0
	for _, r := range m.runs {
		hours := float64(r.wait()) / sdk.Hour
		f.mean, f.longest = f.mean+hours/float64(len(jobs)), max(f.longest, hours)
		if r.pods*r.cards <= 4 {
			f.small, small = f.small+hours, small+1
		}
	}
	last := jobs[len(jobs)-1].submit
	f.small, f.allocation = f.small/small, 100*m.cardSeconds(last, func(*run) bool { return true })/float64(heliosNodes*8*last)
	return f
}
