package pluginset

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Route lists the plugins, whatever their source.
const Route = "/apis/v1/plugins/Inlay/plugins"

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("inlay_plugin_"+name, help, append([]string{"plugin", "role", "source"}, labels...), nil)
}

var (
	infoMetric   = describe("info", "Is 1 for each plugin's current version and state.", "version", "digest", "state")
	callsMetric  = describe("calls_total", "Calls into the module.")
	timeMetric   = describe("seconds_total", "Time spent in the module.")
	fuelMetric   = describe("fuel_total", "Fuel that the module has used.")
	faultsMetric = describe("faults_total", "Calls that ended with the instance being discarded.")
	hitsMetric   = describe("cache_hits_total", "Nodes that were ranked without asking the module.")
	missesMetric = describe("cache_misses_total", "Nodes that the module was asked about while ranking.")
	swapsMetric  = describe("swaps_total", "Times that it took over from a running plugin.")
	memoryMetric = describe("memory_bytes", "The size of the instance's memory.")
	shadowMetric = describe("shadow_decisions_total", "Decisions put to a shadow plugin.", "outcome")
)

// Describe implements prometheus.Collector.
func (*Set) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		infoMetric, callsMetric, timeMetric, fuelMetric, faultsMetric, hitsMetric, missesMetric, swapsMetric, memoryMetric, shadowMetric,
	} {
		out <- d
	}
}

// A Listing is one entry's status.
type Listing struct {
	Source string `json:"source"`
	Status
	entry *entry
	swaps int64
}

// List describes every entry.
func (r *Set) List() []Listing {
	r.mu.Lock()
	defer r.mu.Unlock()
	listings := make([]Listing, len(r.entries))
	for i, e := range r.entries {
		listings[i] = Listing{Source: e.String(), Status: r.status(e), entry: e, swaps: e.swaps}
		// One file can be both live and, with another configuration, in the shadow.
		if e.file.Shadow {
			listings[i].Source += ",shadow=" + e.file.ConfigPath
		}
	}
	return listings
}

// Collect implements prometheus.Collector.
func (r *Set) Collect(out chan<- prometheus.Metric) {
	seen := map[[2]string]bool{}
	for _, l := range r.List() {
		if seen[[2]string{l.Name, l.Source}] {
			continue
		}
		seen[[2]string{l.Name, l.Source}] = true
		emit := func(d *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(d, kind, value, append([]string{l.Name, l.Role, strings.ToValidUTF8(l.Source, "?")}, labels...)...)
		}
		stats := l.entry.stats
		emit(infoMetric, prometheus.GaugeValue, 1, l.Version, l.Digest, string(l.State))
		emit(memoryMetric, prometheus.GaugeValue, float64(stats.MemoryBytes.Load()))
		emit(timeMetric, prometheus.CounterValue, time.Duration(stats.Nanoseconds.Load()).Seconds())
		for d, count := range map[*prometheus.Desc]int64{
			callsMetric: stats.Calls.Load(), fuelMetric: stats.Fuel.Load(), faultsMetric: stats.Faults.Load(),
			hitsMetric: stats.CacheHits.Load(), missesMetric: stats.CacheMisses.Load(), swapsMetric: l.swaps,
		} {
			emit(d, prometheus.CounterValue, float64(count))
		}
		if s := l.Shadow; s != nil {
			for outcome, count := range map[string]int64{"same": s.Compared - s.Differed, "differed": s.Differed, "skipped": s.Skipped} {
				emit(shadowMetric, prometheus.CounterValue, float64(count), outcome)
			}
		}
	}
}

// Register adds the route to a mux whose callers have been authorized.
func (r *Set) Register(mux *http.ServeMux) {
	mux.HandleFunc("GET "+Route, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_ = json.NewEncoder(w).Encode(map[string][]Listing{"plugins": r.List()}) // The caller has gone if this fails.
	})
}
