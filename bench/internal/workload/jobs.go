package workload

import (
	"fmt"
	"slices"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

var jobTable = table{
	required: []string{"job", "team", "submit_s", "duration_s", "pods", "gpus_per_pod"}, optional: []string{"limit_s"}, maxRows: MaxPods,
	aliases: map[string][]string{"limit_s": {"limit", "time_limit", "time_limit_s", "timelimit", "timelimit_s"}},
}

// LoadJobs reads a job list, or the output of Slurm's sacct. The timeline has no nodes yet.
func LoadJobs(file string) (*Timeline, error) {
	data, err := configfile.ReadFile(file, maxTableBytes)
	if err != nil {
		return nil, err
	}
	return parseJobs(file, data)
}

func parseJobs(file string, data []byte) (t *Timeline, err error) {
	list := &jobList{Timeline: Timeline{OfJobs: true}}
	if sacctTableHeader.Match(data) {
		return nil, fmt.Errorf("%s is sacct's table for reading, which cuts long values; add --parsable2, as in %s", file, sacctCommand)
	}
	if isSacct(file, data) {
		err = list.readSacct(file, data)
	} else {
		err = list.readCSV(file, data)
	}
	if err != nil {
		return nil, err
	}
	list.setPeriod()
	list.nameNamespaces()
	list.noteAlikeTeams()
	return &list.Timeline, nil
}

// A jobList is a timeline that is being read.
type jobList struct {
	Timeline
	pods int64
}

func (l *jobList) readCSV(file string, data []byte) error {
	name := uniqueNames("job")
	return jobTable.read(file, data, func(r *row) {
		pod := TracePod{Name: name(r), Cards: r.number("gpus_per_pod", maxNodeCards)}
		life := Life{
			Tenant: r.written("team"), Arrives: r.number("submit_s", maxSeconds), RunsFor: r.number("duration_s", maxSeconds),
			Pods: r.number("pods", podgroup.MaxSize),
		}
		if r.text("limit_s") != "" {
			life.Limit = r.number("limit_s", maxLimit)
		}
		if life.Pods == 0 {
			r.fail("pods is 0, but a job has at least one")
		}
		l.add(r, pod, life)
	})
}

func (l *jobList) add(r *row, pod TracePod, life Life) {
	if l.pods += life.Pods; l.pods > MaxPods {
		r.fail("the jobs up to here have more than the limit of %d pods", MaxPods)
	}
	if pod.Cards > 0 {
		pod.Milli = WholeCard
	}
	life.Leaves = Never
	l.Pods, l.Lives = append(l.Pods, pod), append(l.Lives, life)
}

// setPeriod ends the period with the last arrival, since afterwards the cluster drains under any policy.
func (l *jobList) setPeriod() {
	l.Start = maxSeconds
	var longest int64
	for _, life := range l.Lives {
		l.Start, l.End, longest = min(l.Start, life.Arrives), max(l.End, life.Arrives), max(longest, life.RunsFor)
	}
	if l.End == l.Start {
		l.End += longest
	}
}

// OversizedJobs says how many groups ask for more cards than all nodes have, or is empty.
func (t *Timeline) OversizedJobs() string {
	cards, count := t.Cards(), 0
	for i, life := range t.Lives {
		if life.Pods > 1 && life.Pods*t.Pods[i].Cards > cards {
			count++
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d jobs can never start: they ask for more than the cluster's %d cards", count, len(t.Lives), cards)
}

// Tenants returns each name once, in order.
func (t *Timeline) Tenants() []string {
	names := make([]string, len(t.Lives))
	for i, life := range t.Lives {
		names[i] = life.Tenant
	}
	slices.Sort(names)
	return slices.Compact(names)
}
