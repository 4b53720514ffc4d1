// Package gauges exports the ledger under the names of HAMi's metrics, so that its dashboards keep working.
package gauges

import (
	"runtime"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/resquota"
	"github.com/inlay-scheduler/inlay/internal/version"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const bytesPerMiB = 1 << 20

// A gauge has a current description and, if those are on, a legacy one.
type gauge []*prometheus.Desc

type collector struct {
	ledger *ledger.Ledger
	quotas *resquota.Checker

	memoryLimit, coreLimit, memoryUsed, coresUsed, tenants, overview, memoryRatio gauge
	podMemory, podCores, quotaUsed, quotaLimit, build                             gauge
}

// legacyLabels holds the old names of the labels that have one.
var legacyLabels = map[string]string{
	"node": "nodeid", "device_uuid": "deviceuuid", "device_index": "deviceidx", "device_type": "devicetype",
	"device_cores": "devicecores", "device_memory_limit": "devicememorylimit",
}

// New returns the collector. With legacy it exports the old names too.
func New(ledger *ledger.Ledger, quotas *resquota.Checker, legacy bool) prometheus.Collector {
	define := func(name, oldName, help string, labels, oldLabels []string) gauge {
		zone := prometheus.Labels{"zone": "vGPU"}
		g := gauge{prometheus.NewDesc(name, help, labels, zone)}
		if legacy && oldName != "" {
			g = append(g, prometheus.NewDesc(oldName, help, oldLabels, zone))
		}
		return g
	}
	card := func(name, oldName, help string, extra ...string) gauge {
		labels := slices.Concat([]string{"node", "device_uuid", "device_index", "device_type"}, extra)
		old := make([]string, len(labels))
		for i, label := range labels {
			old[i] = legacyLabels[label]
		}
		return define(name, oldName, help, labels, old)
	}
	pod := func(name, oldName, help string) gauge {
		return define(name, oldName, help, []string{"namespace", "node", "pod", "container_index", "device_uuid"},
			[]string{"podnamespace", "nodename", "podname", "containeridx", "deviceuuid"})
	}
	return &collector{
		ledger: ledger, quotas: quotas,
		memoryLimit: card("hami_gpu_memory_limit_bytes", "GPUDeviceMemoryLimit", "A card's memory."),
		coreLimit:   card("hami_gpu_core_limit_ratio", "GPUDeviceCoreLimit", "A card's cores, in percent."),
		memoryUsed:  card("hami_gpu_memory_allocated_bytes", "GPUDeviceMemoryAllocated", "Memory given out on a card.", "device_cores"),
		coresUsed:   card("hami_gpu_core_allocated_ratio", "GPUDeviceCoreAllocated", "Cores given out on a card, in percent."),
		tenants:     card("hami_gpu_shared_count", "GPUDeviceSharedNum", "Containers that share a card."),
		overview:    card("hami_node_gpu_overview", "nodeGPUOverview", "Bytes given out on a card.", "device_cores", "device_memory_limit"),
		memoryRatio: card("hami_node_gpu_memory_allocated_ratio", "nodeGPUMemoryPercentage", "The part of a card's memory given out, 0 to 1."),
		podMemory:   pod("hami_vgpu_memory_allocated_bytes", "vGPUMemoryAllocated", "A container's memory on a card."),
		podCores:    pod("hami_vgpu_core_allocated_ratio", "vGPUCoreAllocated", "A container's cores on a card, in percent."),
		quotaUsed: define("hami_resource_quota_used", "QuotaUsed", "Use of a namespace's tightest ResourceQuota.",
			[]string{"namespace", "quota_name", "limit"}, []string{"quotanamespace", "quotaName", "limit"}),
		quotaLimit: define("hami_resource_quota_limit", "", "A namespace's tightest ResourceQuota.", []string{"namespace", "quota_name"}, nil),
		build:      define("hami_build_info", "", "Always 1.", []string{"version", "go_version"}, nil),
	}
}

// Describe sends nothing, which leaves the metrics unchecked against descriptions.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (g gauge) send(out chan<- prometheus.Metric, value float64, labels ...string) {
	for _, desc := range g {
		// A card's id or type may not be valid UTF-8; such a card has no metrics.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
			out <- metric
		}
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.build.send(out, 1, "inlay "+version.Inlay(), runtime.Version())
	for _, node := range c.ledger.Nodes() {
		c.collectCards(out, node)
		for _, pod := range node.Pods {
			c.collectPod(out, node, pod)
		}
	}
	type key struct{ namespace, resource string }
	tightest := map[key]resquota.Limit{}
	for _, limit := range c.quotas.Limits("") {
		k := key{limit.Quota.Namespace, string(limit.Resource)}
		if other, seen := tightest[k]; !seen || limit.Hard-limit.Used < other.Hard-other.Used {
			tightest[k] = limit
		}
	}
	for k, limit := range tightest {
		c.quotaUsed.send(out, float64(limit.Used), k.namespace, k.resource, strconv.FormatInt(limit.Hard, 10))
		c.quotaLimit.send(out, float64(limit.Hard), k.namespace, k.resource)
	}
}

// percent rounds up.
func percent(cores int32, card *abi.Card) int64 {
	full := max(int64(card.FullCores), 1)
	return (int64(cores)*100 + full - 1) / full
}

func (c *collector) collectCards(out chan<- prometheus.Metric, node *ledger.Node) {
	for i, card := range node.Cards {
		if card.Id == "" {
			continue
		}
		labels := []string{node.Object.Name, card.Id, strconv.Itoa(int(node.Index(i))), card.Model}
		cores := percent(card.UsedCores, card)
		used, coreLabel := float64(card.UsedMemoryMib*bytesPerMiB), strconv.FormatInt(cores, 10)
		c.memoryLimit.send(out, float64(card.MemoryMib*bytesPerMiB), labels...)
		c.coreLimit.send(out, float64(percent(card.Cores, card)), labels...)
		c.memoryUsed.send(out, used, append(labels, coreLabel)...)
		c.coresUsed.send(out, float64(cores), labels...)
		c.tenants.send(out, float64(card.UsedSlots), labels...)
		c.overview.send(out, used, append(labels, coreLabel, strconv.FormatInt(card.MemoryMib, 10))...)
		c.memoryRatio.send(out, float64(card.UsedMemoryMib)/float64(max(card.MemoryMib, 1)), labels...)
	}
}

func (c *collector) collectPod(out chan<- prometheus.Metric, node *ledger.Node, pod *ledger.Pod) {
	for r, shares := range pod.Allocation {
		request := pod.Requests[r]
		for _, share := range shares {
			if i := node.Find(request.Vendor, share.CardID); i >= 0 && pod.Holds(request) && !share.Claimed {
				labels := []string{pod.Object().Namespace, node.Object.Name, pod.Object().Name, strconv.Itoa(request.Row), share.CardID}
				c.podMemory.send(out, float64(share.MemoryMiB*bytesPerMiB), labels...)
				c.podCores.send(out, float64(percent(share.Cores, node.Cards[i])), labels...)
			}
		}
	}
	// A claim is no container's, and so counts for the first.
	type amounts struct {
		memoryMiB int64
		cores     int32
	}
	claimed := map[*abi.Card]amounts{}
	for _, claim := range pod.Claims {
		for _, share := range claim.Shares {
			if i := slices.IndexFunc(node.Cards, func(c *abi.Card) bool { return c.Id == share.ID }); i >= 0 && claim.Charged {
				card := node.Cards[i]
				memory, cores := share.On(card.MemoryMib, card.Cores)
				claimed[card] = amounts{claimed[card].memoryMiB + memory, claimed[card].cores + cores}
			}
		}
	}
	for card, held := range claimed {
		labels := []string{pod.Object().Namespace, node.Object.Name, pod.Object().Name, "0", card.Id}
		c.podMemory.send(out, float64(held.memoryMiB*bytesPerMiB), labels...)
		c.podCores.send(out, float64(percent(held.cores, card)), labels...)
	}
}
