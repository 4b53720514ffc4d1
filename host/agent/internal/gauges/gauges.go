// Package gauges measures the node's cards, and each container's part in them, when Prometheus asks. What the
// hardware does not report has no series.
package gauges

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/allocate"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
)

const (
	bytesPerMiB = 1 << 20
	timeout     = 8 * time.Second
)

func ofCard(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("inlay_device_"+name, help, []string{"node", "device_uuid", "device_index", "device_type"}, nil)
}

func ofContainer(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("inlay_container_device_"+name, help, []string{"node", "device_uuid", "namespace", "pod", "container"}, nil)
}

var (
	healthy     = ofCard("healthy", "1 if the device works, and otherwise 0.")
	memory      = ofCard("memory_bytes", "The device's real memory.")
	memoryUsed  = ofCard("memory_used_bytes", "The memory in use.")
	utilization = ofCard("utilization_ratio", "The part of the time that the device is busy, from 0 to 1.")
	temperature = ofCard("temperature_celsius", "The card's temperature.")
	power       = ofCard("power_watts", "The power that the card draws.")
	uncorrected = ofCard("uncorrected_errors", "The card's count of uncorrected memory errors.")

	memoryLimit          = ofContainer("memory_limit_bytes", "The memory that the container was given.")
	coreLimit            = ofContainer("core_limit_ratio", "The part of the cores that the container was given, from 0 to 1. 0 is no limit.")
	containerMemory      = ofContainer("memory_used_bytes", "The memory that the container's processes use.")
	containerUtilization = ofContainer("utilization_ratio", "The part of the device's time that the container's processes take, from 0 to 1.")
)

// A Collector is a prometheus.Collector.
type Collector struct {
	Node    string
	Meter   hal.Meter
	Cards   func() inventory.Inventory
	Pods    func() []*corev1.Pod
	Tenants func(context.Context) ([]allocate.Tenant, error)
	// ProcDir is the /proc of the host's PID namespace.
	ProcDir string
}

// Describe says nothing, since the series come and go.
func (Collector) Describe(chan<- *prometheus.Desc) {}

type series struct {
	out    chan<- prometheus.Metric
	labels []string
}

func (s series) add(desc *prometheus.Desc, known bool, value float64) {
	if !known {
		return
	}
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, s.labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	usages, err := c.Meter.Usage(ctx)
	if err != nil {
		klog.ErrorS(err, "Cannot measure the cards")
	}
	tenants, err := c.Tenants(ctx)
	if err != nil {
		klog.ErrorS(err, "Cannot list all of the cards' containers")
	}
	pods := c.Pods()
	for _, card := range c.Cards() {
		usage := usages[card.ID]
		s := series{out, []string{c.Node, card.Entry.ID, strconv.Itoa(card.Index), strings.ToValidUTF8(card.Entry.Type, "?")}}
		s.add(healthy, card.Entry.Healthy, 1)
		s.add(healthy, !card.Entry.Healthy, 0)
		s.add(memory, card.Memory.Known, float64(card.Memory.Value)*bytesPerMiB)
		s.add(memoryUsed, usage.Memory.Known, float64(usage.Memory.Value)*bytesPerMiB)
		s.add(utilization, usage.Utilization.Known, float64(usage.Utilization.Value)/100)
		s.add(temperature, usage.Temperature.Known, float64(usage.Temperature.Value))
		s.add(power, usage.Power.Known, float64(usage.Power.Value))
		s.add(uncorrected, usage.UncorrectedErrors.Known, float64(usage.UncorrectedErrors.Value))
		c.collectContainers(out, card, usage, tenants, pods)
	}
}

type container struct{ namespace, pod, name string }

func (c Collector) collectContainers(out chan<- prometheus.Metric, card *inventory.Card, usage hal.Usage, tenants []allocate.Tenant, pods []*corev1.Pod) {
	seriesOf := func(who container) series {
		return series{out, []string{c.Node, card.Entry.ID, who.namespace, who.pod, who.name}}
	}
	// A container that was not given the card shows too, if it has found a way to use it.
	processes := map[container][]hal.Process{}
	allPlaced := usage.Processes.Known
	for _, process := range usage.Processes.Value {
		groups, err := os.ReadFile(filepath.Join(c.ProcDir, strconv.Itoa(process.PID), "cgroup"))
		allPlaced = allPlaced && err == nil
		if who, found := containerIn(string(groups), pods); found {
			processes[who] = append(processes[who], process)
		}
	}
	for _, tenant := range tenants {
		if tenant.CardID != card.Entry.ID {
			continue
		}
		who := container{tenant.Pod.Namespace, tenant.Pod.Name, tenant.Container}
		s := seriesOf(who)
		s.add(memoryLimit, tenant.MemoryMiB > 0, float64(tenant.MemoryMiB)*bytesPerMiB)
		s.add(coreLimit, true, float64(tenant.Cores)/float64(card.FullCores()))
		// Only if every process has been placed is a container without any known to be idle.
		s.add(containerMemory, allPlaced && processes[who] == nil, 0)
	}
	for who, own := range processes {
		memory, busy := hal.Known(0.0), hal.Known(0.0)
		for _, process := range own {
			memory = hal.Reading[float64]{Value: memory.Value + float64(process.Memory.Value), Known: memory.Known && process.Memory.Known}
			busy = hal.Reading[float64]{Value: busy.Value + float64(process.Utilization.Value), Known: busy.Known && process.Utilization.Known}
		}
		seriesOf(who).add(containerMemory, memory.Known, memory.Value*bytesPerMiB)
		seriesOf(who).add(containerUtilization, busy.Known, busy.Value/100)
	}
}

// containerIn looks for a container's id in a process's control groups, where every runtime and driver puts it.
func containerIn(groups string, pods []*corev1.Pod) (container, bool) {
	for _, pod := range pods {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
			if _, id, _ := strings.Cut(status.ContainerID, "://"); id != "" && strings.Contains(groups, id) {
				return container{pod.Namespace, pod.Name, status.Name}, true
			}
		}
	}
	return container{}, false
}
