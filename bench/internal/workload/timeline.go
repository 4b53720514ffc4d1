package workload

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// Limits on a trace's times and priorities.
const (
	// maxSeconds lets Unix times in, but not Unix times in milliseconds.
	maxSeconds  = 10_000_000_000
	MaxPriority = 1_000_000_000
	// maxLimit is the API server's for activeDeadlineSeconds.
	maxLimit = math.MaxInt32
)

// Never stands for a time or a duration that a trace does not give.
const Never = -1

// A Life is what a trace says of a job besides the size of its pods. Times are in seconds.
type Life struct {
	// Pods is how many start together.
	Pods    int64
	Arrives int64
	// RunsFor counts from the pod's start. Leaves is set instead for a pod that the traced cluster never started.
	RunsFor, Leaves int64
	// Limit is its stated run time, or 0.
	Limit    int64
	Priority int32
	// Tenant is its team, its quota column, or else its class of service. Quota names its quota, if it has one.
	Tenant, Quota string
	// Namespace is empty for the default one.
	Namespace string
}

// A Timeline is a trace with times.
type Timeline struct {
	Trace
	// Lives is in the order of Pods.
	Lives []Life
	// Start and End are the first and the last time in the file.
	Start, End int64
	// OfJobs is set for a job list, whose tenants are teams.
	OfJobs bool
	// Notes says what of the file is not played as it stands.
	Notes []string
}

// Tenancy says what a trace's names mean.
type Tenancy struct {
	// Priorities is by class of service, in lower case.
	Priorities map[string]int32
	// Quotas has every quota, and whether it takes pods.
	Quotas map[string]bool
}

var lifeTable = table{
	required: []string{"name", "creation_time", "deletion_time"}, optional: []string{"scheduled_time", "qos", "quota", "priority"}, maxRows: MaxPods,
}

// LoadTimeline reads a pod list. The timeline has no nodes yet.
func LoadTimeline(file string, tenancy Tenancy) (*Timeline, error) {
	data, err := configfile.ReadFile(file, maxTableBytes)
	if err != nil {
		return nil, err
	}
	return parseTimeline(file, data, tenancy)
}

func parseTimeline(file string, data []byte, tenancy Tenancy) (t *Timeline, err error) {
	t = &Timeline{Start: maxSeconds}
	if t.Pods, err = parsePods(file, data); err != nil {
		return nil, err
	}
	return t, lifeTable.read(file, data, func(r *row) {
		life := t.readTimes(r)
		tenancy.read(r, &life)
		t.Lives = append(t.Lives, life)
	})
}

func (t *Timeline) readTimes(r *row) Life {
	life := Life{Pods: 1, Arrives: r.number("creation_time", maxSeconds), RunsFor: Never, Leaves: Never}
	last, lastColumn := life.Arrives, "creation_time"
	next := func(column string) (elapsed int64, given bool) {
		if r.text(column) == "" {
			return 0, false
		}
		at := r.number(column, maxSeconds)
		if at < last {
			r.fail("%s is %d, which is before the %s of %d", column, at, lastColumn, last)
		}
		elapsed, last, lastColumn = at-last, at, column
		return elapsed, true
	}
	_, started := next("scheduled_time")
	if ran, ended := next("deletion_time"); ended && (started || !r.has("scheduled_time")) {
		life.RunsFor = ran
	} else if ended {
		life.Leaves = last
	} else if r.written("deletion_time") == "" && r.endsFile("deletion_time") {
		r.fail("the file stops just before deletion_time, so it looks cut short; if this pod never ends, add a line end")
	}
	t.Start, t.End = min(t.Start, life.Arrives), max(t.End, last)
	return life
}

// nameIn returns a cell in lower case. A word for no value is a name after all if it is known, as a team "na" may be.
func nameIn[T any](r *row, column string, known map[string]T) string {
	name := strings.ToLower(r.written(column))
	if _, is := known[name]; is {
		return name
	}
	return strings.ToLower(r.text(column))
}

func (t Tenancy) read(r *row, life *Life) {
	class, quota := nameIn(r, "qos", t.Priorities), nameIn(r, "quota", t.Quotas)
	priority, known := t.Priorities[class]
	if r.text("priority") != "" {
		priority = int32(r.number("priority", MaxPriority))
	} else if class != "" && !known {
		r.fail("qos is %.40q, which is none of %s; give it a priority with --priorities", r.written("qos"), strings.Join(slices.Sorted(maps.Keys(t.Priorities)), ", "))
	}
	if life.Priority, life.Tenant = priority, class; quota != "" {
		life.Tenant = quota
	}
	switch takesPods, exists := t.Quotas[life.Tenant]; {
	case takesPods:
		life.Quota = life.Tenant
	case exists:
		r.fail("quota %s has children, and only those take pods; name one of them", life.Tenant)
	case quota != "" && len(t.Quotas) > 0:
		r.fail("quota is %.60q, but the profile has no such quota; add it, or leave the cell empty", r.text("quota"))
	}
}
