package check

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Report is what a check has found.
type Report struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Role    string `json:"role"`
	Digest  string `json:"digest"`
	Bytes   int    `json:"bytes"`
	// Manifest is as in inlay.proto.
	Manifest *abi.Manifest `json:"manifest"`

	Operations []*Operation `json:"operations"`
	// ScoreRange is the lowest and the highest score, if there was any.
	ScoreRange []float32 `json:"scoreRange,omitempty"`
	// Refusals are the first few reasons for which it refused a node.
	Refusals []string `json:"refusals,omitempty"`
	// Changes are what a queue plugin decided otherwise than the built-in policy.
	Changes []*Change `json:"changes,omitempty"`

	Faults           Findings `json:"faults"`
	RunDifferences   Findings `json:"runDifferences"`
	CacheDifferences Findings `json:"cacheDifferences"`
	ClockDifferences Findings `json:"clockDifferences"`
	// OrderDifferences do not fail a check, since a queue plugin may order by estimates that it made earlier.
	OrderDifferences Findings `json:"orderDifferences"`
	// ClockReads do not fail a check by themselves, since a logger may read the date.
	ClockReads Findings `json:"clockReads"`
}

// An Operation is what one kind of call costs.
type Operation struct {
	Name     string `json:"name"`
	Calls    int64  `json:"calls"`
	MeanFuel int64  `json:"meanFuel"`
	MostFuel int64  `json:"mostFuel"`
	// MemoryBytes is the most that the instance had after such a call.
	MemoryBytes int64 `json:"memoryBytes"`

	fuel int64
}

// A Change is a field of a decision, with the number of workloads or teams for which a plugin changed it.
type Change struct {
	Field   string `json:"field"`
	Count   int    `json:"count"`
	Example string `json:"example"`

	subjects map[string]bool
}

const longestExample = 2048

// Findings counts problems of one kind, and keeps the first few.
type Findings struct {
	Count    int      `json:"count"`
	Examples []string `json:"examples,omitempty"`
}

func (f *Findings) add(format string, args ...any) {
	const mostExamples = 5
	example := guest.PlainText(fmt.Sprintf(format, args...), longestExample)
	if f.Count++; len(f.Examples) < mostExamples && !slices.Contains(f.Examples, example) {
		f.Examples = append(f.Examples, example)
	}
}

func newReport(plugin *guest.Plugin, bytes int) *Report {
	m := plugin.Manifest
	return &Report{
		Name: m.Name, Version: m.Version, Role: guest.RoleName(plugin.Role()), Digest: plugin.Digest, Bytes: bytes,
		Manifest: m, Operations: []*Operation{},
	}
}

func (r *Report) count(name string, calls, fuel, memoryBytes int64) {
	if calls == 0 {
		return
	}
	i := slices.IndexFunc(r.Operations, func(o *Operation) bool { return o.Name == name })
	if i < 0 {
		i, r.Operations = len(r.Operations), append(r.Operations, &Operation{Name: name})
	}
	o := r.Operations[i]
	o.Calls, o.fuel = o.Calls+calls, o.fuel+fuel
	o.MeanFuel, o.MostFuel, o.MemoryBytes = o.fuel/o.Calls, max(o.MostFuel, fuel/calls), max(o.MemoryBytes, memoryBytes)
}

func (r *Report) noteScore(score float32) {
	if r.ScoreRange == nil {
		r.ScoreRange = []float32{score, score}
	}
	r.ScoreRange[0], r.ScoreRange[1] = min(r.ScoreRange[0], score), max(r.ScoreRange[1], score)
}

func (r *Report) noteRefusals(reasons []string) {
	const most = 8
	for _, reason := range reasons {
		if len(r.Refusals) < most && !slices.Contains(r.Refusals, reason) {
			r.Refusals = append(r.Refusals, reason)
		}
	}
}

// Err returns nil if the plugin keeps the contract.
func (r *Report) Err() error {
	if r.Faults.Count+r.RunDifferences.Count+r.CacheDifferences.Count+r.ClockDifferences.Count == 0 {
		return nil
	}
	return fmt.Errorf("the check failed, with %d faults, %d answers that differ between two runs, %d that differ from the cache and %d that depend on the clock",
		r.Faults.Count, r.RunDifferences.Count, r.CacheDifferences.Count, r.ClockDifferences.Count)
}

func (r *Report) reads() (reads []string) {
	list := func(what string, keys []string) {
		for _, key := range keys {
			reads = append(reads, fmt.Sprintf("%s %.320q", what, key))
		}
	}
	flag := func(what string, set bool) {
		if set {
			reads = append(reads, what)
		}
	}
	m := r.Manifest
	list("node label", m.NodeLabels)
	list("node annotation", m.NodeAnnotations)
	list("pod label", m.PodLabels)
	list("pod annotation", m.PodAnnotations)
	flag("node names and card ids", m.NodeIdentity)
	flag("nodes as if they were empty", m.IgnoresUse)
	flag("cards of DRA drivers", m.Claims)
	flag("namespaces", m.PodNamespace)
	flag("the mix", m.Mix)
	flag("placed pods", m.PlacedPods)
	flag("pod names; it is uncacheable, so its answers were not compared", m.Uncacheable)
	return reads
}

// Print writes the report for people.
func (r *Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "Plugin\t%s\nRole\t%s\nModule\t%d KiB, %s\n", strings.TrimSpace(r.Name+" "+r.Version), r.Role, r.Bytes>>10, r.Digest)
	fmt.Fprintf(w, "Reads\t%s\n", cmp.Or(strings.Join(r.reads(), "\n\t"), "no label or annotation"))
	if r.ScoreRange != nil {
		fmt.Fprintf(w, "Scores\t%.4g to %.4g, for %d nodes a call\n", r.ScoreRange[0], r.ScoreRange[1], sampleNodes)
	}
	if r.Refusals != nil {
		fmt.Fprintf(w, "Refuses\t%s\n", strings.Join(r.Refusals, "\n\t"))
	}
	if guest.RoleOf(r.Manifest) == abi.Role_ROLE_QUEUE {
		var changes []string
		for _, c := range r.Changes {
			changes = append(changes, fmt.Sprintf("%s for %d, such as %s", c.Field, c.Count, c.Example))
		}
		fmt.Fprintf(w, "Changes\t%s\n", cmp.Or(strings.Join(changes, "\n\t"), "none of the built-in policy's decisions"))
	}
	fmt.Fprint(w, "\nCALL\tCOUNT\tMEAN FUEL\tMOST FUEL\tMEMORY\n")
	for _, o := range r.Operations {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%.1f MiB\n", o.Name, o.Calls, o.MeanFuel, o.MostFuel, float64(o.MemoryBytes)/(1<<20))
	}
	fmt.Fprintln(w)
	r.Faults.print(w, "Faults", "The scheduler would restart the plugin after each.")
	restart := "A restart or a swap would change them. Answer only from what the plugin is told."
	if guest.RoleOf(r.Manifest) == abi.Role_ROLE_QUEUE {
		restart += " Save anything else as state, and ask to be called when a hold is to end."
		r.OrderDifferences.print(w, "Orders that differ between two runs", "A restart or a swap would reorder the queue, which is no fault if the plugin goes by earlier estimates.")
	}
	r.RunDifferences.print(w, "Answers that differ between two runs", restart)
	r.CacheDifferences.print(w, "Answers that differ from the cache", "Invalidate the cache when answers change, or make the plugin uncacheable.")
	advice := clockAdvice(guest.RoleOf(r.Manifest))
	r.ClockReads.print(w, "Calls that read the clock", advice)
	r.ClockDifferences.print(w, "Answers that depend on the clock", advice)
	return w.Flush()
}

func (f *Findings) print(w io.Writer, title, advice string) {
	if f.Count == 0 {
		fmt.Fprintf(w, "%s: none\n", title)
		return
	}
	fmt.Fprintf(w, "%s: %d. %s\n  %s\n", title, f.Count, advice, strings.Join(f.Examples, "\n  "))
}
