package workload

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

const sacctCommand = "sacct --parsable2 --format=JobID,Account,Submit,Start,End,Elapsed,Timelimit,ReqTRES,AllocTRES"

var sacctTable = table{
	required: []string{"submit"}, maxRows: 10 * MaxPods, generated: true,
	optional: []string{
		"jobid", "jobidraw", "account", "user", "eligible", "start", "end", "elapsed", "elapsed_raw", "timelimit", "timelimit_raw",
		"alloctres", "reqtres", "nnodes",
	},
	aliases: map[string][]string{"alloctres": {"alloc_tres"}, "reqtres": {"req_tres"}, "nnodes": {"alloc_nodes"}},
}

var sacctID = regexp.MustCompile(`^[0-9]+([_+.].*)?$`)

var sacctTableHeader = regexp.MustCompile(`^[ A-Za-z]*JobID[ A-Za-z]*\r?\n-+ `)

func isSacct(file string, data []byte) bool {
	return slices.ContainsFunc([]string{"jobid", "jobidraw"}, func(id string) bool {
		h, err := findHeader(file, data, []string{id})
		return err == nil && len(h.missing) == 0 && !slices.Contains(h.names, "submit_s")
	})
}

// readSacct takes the jobs that ran on GPUs. Their times count from the first arrival.
func (l *jobList) readSacct(file string, data []byte) error {
	if h, _ := findHeader(file, data, sacctTable.required); len(h.missing) > 0 { // isSacct has met any error.
		return fmt.Errorf("%s has no column Submit; make it with %s", file, sacctCommand)
	}
	notes, records := map[string]int{}, map[string]int{}
	err := sacctTable.read(file, data, func(r *row) {
		requireSacctColumns(r)
		id := cmp.Or(r.written("jobid"), r.written("jobidraw"))
		if !sacctID.MatchString(id) {
			r.fail("JobID is %.40q, but Slurm's are as 12, 12_3, 12+0 or 12.batch", id)
		}
		// A step, such as 12.batch or 12_3.0, runs within its job's allocation.
		if strings.Contains(id, ".") {
			return
		}
		pod, life, note := readSacctJob(r)
		if notes[note]++; life.Pods == 0 {
			return
		}
		// A job that was requeued or resized has a record for each run.
		if records[id]++; records[id] > 1 {
			id = fmt.Sprintf("%s.run%d", id, records[id])
		}
		pod.Name = id
		l.add(r, pod, life)
	})
	delete(notes, "")
	for _, note := range slices.Sorted(maps.Keys(notes)) {
		l.Notes = append(l.Notes, fmt.Sprintf("Jobs that %s: %d", note, notes[note]))
	}
	if err != nil {
		return err
	}
	if len(l.Lives) == 0 {
		return fmt.Errorf("%s has no job that ran on a GPU; Slurm records GPUs only if AccountingStorageTRES has gres/gpu", file)
	}
	first := slices.MinFunc(l.Lives, func(a, b Life) int { return cmp.Compare(a.Arrives, b.Arrives) }).Arrives
	for i := range l.Lives {
		l.Lives[i].Arrives -= first
	}
	return nil
}

func requireSacctColumns(r *row) {
	if !r.has("alloctres") && !r.has("reqtres") {
		r.fail("there is no column AllocTRES or ReqTRES; make the file with %s", sacctCommand)
	}
	if !r.has("elapsed") && !r.has("elapsed_raw") && (!r.has("start") || !r.has("end")) {
		r.fail("there is no column Elapsed, nor both Start and End; make the file with %s", sacctCommand)
	}
}

// readSacctJob returns a life without pods for a job that is left out. The note completes "jobs that".
func readSacctJob(r *row) (pod TracePod, life Life, note string) {
	asked, given := readTRES(r, "reqtres"), readTRES(r, "alloctres")
	held := given
	if given.gpus == 0 {
		held = asked
	}
	start, end, elapsed := sacctTime(r, "start"), sacctTime(r, "end"), sacctDuration(r, "elapsed", 1)
	if elapsed == Never && start != Never && end != Never {
		if elapsed = end - start; elapsed < 0 {
			r.fail("End is before Start, as when the clocks go back; ask sacct for Elapsed too")
		}
	}
	switch {
	case held.gpus == 0 && (r.has("reqtres") || given != tres{}):
		return pod, life, "have no GPU, and are left out"
	// Older releases give a job that was cancelled while it waited a start, but no allocation.
	case held.gpus == 0, r.has("start") && start == Never, given == tres{} && (r.has("alloctres") || elapsed == 0):
		return pod, life, "never started, and are left out"
	case elapsed == Never:
		return pod, life, "have no known run time, and are left out"
	case r.has("end") && end == Never:
		note = "still ran, and count with their run time so far"
	}
	life = Life{
		Tenant: cmp.Or(r.written("account"), r.written("user")), Arrives: max(sacctTime(r, "submit"), sacctTime(r, "eligible")),
		RunsFor: elapsed, Limit: min(max(sacctDuration(r, "timelimit", 60), 0), maxLimit),
	}
	if life.Arrives == Never {
		r.fail("Submit is %.40q, but the job has run", r.written("submit"))
	}
	if held.nodes == 0 && r.text("nnodes") != "" {
		held.nodes = r.number("nnodes", MaxNodes)
	}
	// Pods are alike, so an uneven job gets the next number of them that divides its cards.
	life.Pods = min(max(held.nodes, 1), held.gpus)
	for held.gpus%life.Pods != 0 && life.Pods <= podgroup.MaxSize {
		life.Pods++
	}
	pod = TracePod{Cards: held.gpus / life.Pods, CPUMilli: held.cpus * 1000 / life.Pods, MemoryMiB: held.memoryMiB / life.Pods, Spec: asked.models}
	if life.Pods > podgroup.MaxSize || pod.Cards > maxNodeCards || pod.CPUMilli > maxCPUMilli {
		r.fail("the job has %d GPUs and %d CPUs on %d nodes, but the limits are %d pods of %d cards and %d CPUs",
			held.gpus, held.cpus, max(held.nodes, 1), podgroup.MaxSize, maxNodeCards, maxCPUMilli/1000)
	}
	return pod, life, note
}

// tres is Slurm's list of trackable resources, for all of a job's nodes together.
type tres struct {
	gpus, cpus, memoryMiB, nodes int64
	// models has the GPUs' types, joined by "|".
	models string
}

var tresAmount = regexp.MustCompile(`^([0-9]{1,15}(?:\.[0-9]+)?)([KMGTP]?)$`)

func readTRES(r *row, column string) (t tres) {
	var typed int64
	var models []string
	for entry := range strings.FieldsFuncSeq(r.text(column), func(c rune) bool { return c == ',' }) {
		name, text, paired := strings.Cut(strings.TrimSpace(entry), "=")
		// Slurm's units are powers of 1,024.
		amount := func(plain string) int64 {
			parts := tresAmount.FindStringSubmatch(text)
			if parts == nil {
				r.fail("%.60q is no amount of a resource", entry)
				return 0
			}
			value, _ := strconv.ParseFloat(parts[1], 64) // It has only digits.
			power := func(unit string) int { return strings.Index(" KMGTP", cmp.Or(unit, plain)) }
			if value = math.Ldexp(value, 10*(power(parts[2])-power(plain))); value > maxMemoryMiB {
				r.fail("%.60q is too large", entry)
				return 0
			}
			return int64(value)
		}
		switch model, isTyped := strings.CutPrefix(name, "gres/gpu:"); {
		case !paired:
			r.fail("%.60q is no resource with its amount, such as gres/gpu=2; make the file with %s", entry, sacctCommand)
		case name == "gres/gpu":
			t.gpus = amount(" ")
		case isTyped:
			typed, models = typed+amount(" "), append(models, model)
		case name == "cpu":
			t.cpus = amount(" ")
		case name == "mem":
			t.memoryMiB = amount("M")
		case name == "node":
			t.nodes = amount(" ")
		}
	}
	// The plain count includes the typed ones, but a site may track only those.
	t.gpus, t.models = max(t.gpus, typed), strings.Join(models, "|")
	return t
}

// sacctTime returns a Unix time, or Never. Slurm prints no zone, and only differences matter here.
func sacctTime(r *row, column string) int64 {
	text := r.text(column)
	if text == "" || strings.EqualFold(text, "Unknown") {
		return Never
	}
	seconds, err := strconv.ParseInt(text, 10, 64)
	if at, notDate := time.Parse(time.DateTime, strings.Replace(text, "T", " ", 1)); notDate == nil {
		seconds, err = at.Unix(), nil
	}
	if err != nil || seconds < 0 || seconds > maxSeconds {
		r.fail("%s is %.40q; write a time such as 2026-03-01T09:30:00, as sacct does without SLURM_TIME_FORMAT", column, text)
		return Never
	}
	return seconds
}

var sacctSpan = regexp.MustCompile(`^(?:(?:([0-9]{1,5})-)?([0-9]{1,4}):)?([0-9]{1,2}):([0-9]{2})$`)

// sacctDuration returns the seconds in a column or in its raw twin, which counts in a unit of its own, or else Never.
func sacctDuration(r *row, column string, rawUnit int64) int64 {
	raw := r.has(column + "_raw")
	if raw {
		column += "_raw"
	}
	text := r.text(column)
	if slices.Contains([]string{"", "unlimited", "partition_limit", "invalid"}, strings.ToLower(text)) {
		return Never
	}
	if raw {
		return r.number(column, maxSeconds/rawUnit) * rawUnit
	}
	parts := sacctSpan.FindStringSubmatch(text)
	if parts == nil {
		r.fail("%s is %.40q; write a duration as sacct does, such as 02:30:00 or 1-02:30:00", column, text)
		return Never
	}
	var seconds int64
	for i, unit := range []int64{24 * 60 * 60, 60 * 60, 60, 1} {
		count, _ := strconv.ParseInt(parts[i+1], 10, 64) // A part that is left out is 0.
		seconds += count * unit
	}
	return seconds
}
