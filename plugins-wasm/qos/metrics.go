package main

import (
	"slices"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A metric says what can be done about a series that is too high.
type metric struct {
	name              string
	about             subject
	evicts, throttles bool
	// usage is the resource by which pods are ordered. A pod that uses none of it is left alone.
	usage usage
	// scale turns usage into the metric's unit. Without it the metric is not quantified: each cycle then evicts one
	// pod, or throttles all by one step, and the next sample tells whether that was enough.
	scale func(*sdk.QosQuery) float64
	// crane is set for Crane's own metrics, which follow its rule for unquantified ones; see gapsAbove.
	crane bool
}

// A subject is what a metric's series describe.
type subject int

const (
	_ subject = iota // the node
	// card: only that card's pods are taken.
	card
	// offender: only the pod itself is taken.
	offender
	// sufferer: other pods are taken for its sake.
	sufferer
)

// A usage reads one resource of a pod.
type usage struct {
	// of returns a negative amount if it is unknown.
	of func(pod *sdk.QosPod, cardID string) float64
	// elastic, if set, returns the pod's gocrane.io limit on the resource.
	elastic func(*sdk.QosPod) int64
	// optional is set if some hardware never reports it. Then a pod may be taken without it.
	optional bool
}

var (
	cpu = usage{
		of:      func(p *sdk.QosPod, _ string) float64 { return p.CpuMilli },
		elastic: func(p *sdk.QosPod) int64 { return p.ElasticCpuMilli },
	}
	memory = usage{
		of:      func(p *sdk.QosPod, _ string) float64 { return float64(p.MemoryBytes) },
		elastic: func(p *sdk.QosPod) int64 { return p.ElasticMemoryBytes },
	}
	cardBytes   = usage{of: onCard(func(u *sdk.CardUse) float64 { return float64(u.MemoryBytes) })}
	cardPercent = usage{of: onCard(func(u *sdk.CardUse) float64 { return u.MemoryPercent })}
	cardTime    = usage{of: onCard(func(u *sdk.CardUse) float64 { return u.UtilizationPercent }), optional: true}
)

func onCard(read func(*sdk.CardUse) float64) func(*sdk.QosPod, string) float64 {
	return func(pod *sdk.QosPod, cardID string) float64 {
		if use := pod.Card(cardID); use != nil {
			return read(use)
		}
		return 0
	}
}

func same(*sdk.QosQuery) float64 { return 1 }

func percentOfCPU(q *sdk.QosQuery) float64 { return 100 / float64(max(q.CpuMilli, 1)) }

func percentOfMemory(q *sdk.QosQuery) float64 { return 100 / float64(max(q.MemoryBytes, 1)) }

// metrics is in the order in which gaps are closed. Those with the fewest remedies come first, since the pods that
// they take relieve the others too.
var metrics = []*metric{
	{name: "pod_gpu_memory_share_utilization", about: offender, evicts: true, usage: cardBytes},
	{name: "pod_gpu_memory_usage", about: offender, evicts: true, usage: cardBytes},
	{name: "pod_gpu_utilization", about: offender, evicts: true, usage: cardTime},
	{name: "gpu_memory_usage", about: card, evicts: true, usage: cardBytes, scale: same},
	{name: "gpu_memory_utilization", about: card, evicts: true, usage: cardPercent, scale: same},
	{name: "gpu_utilization", about: card, evicts: true, usage: cardTime, scale: same},
	{name: "gpu_temperature", about: card, evicts: true, usage: cardTime},
	{name: "gpu_power", about: card, evicts: true, usage: cardTime},
	{name: "pod_gpu_temperature", about: card, evicts: true, usage: cardTime},
	{name: "pod_gpu_power", about: card, evicts: true, usage: cardTime},
	{name: "memory_total_usage", evicts: true, usage: memory, scale: same, crane: true},
	{name: "memory_total_utilization", evicts: true, usage: memory, scale: percentOfMemory, crane: true},
	{name: "cpu_total_usage", evicts: true, throttles: true, usage: cpu, scale: same, crane: true},
	{name: "cpu_total_utilization", evicts: true, throttles: true, usage: cpu, scale: percentOfCPU, crane: true},
	{name: "memory_pressure_some", evicts: true, usage: memory},
	{name: "memory_pressure_full", evicts: true, usage: memory},
	{name: "pod_memory_pressure", about: sufferer, evicts: true, usage: memory},
	{name: "cpu_pressure_some", evicts: true, throttles: true, usage: cpu},
	{name: "pod_cpu_pressure", about: sufferer, evicts: true, throttles: true, usage: cpu},
	{name: "pod_run_queue_latency_p50", about: sufferer, evicts: true, throttles: true, usage: cpu},
	{name: "pod_run_queue_latency_p99", about: sufferer, evicts: true, throttles: true, usage: cpu},
	// Nothing tells which pod is behind these.
	{name: "io_pressure_some"},
	{name: "io_pressure_full"},
	{name: "pod_io_pressure", about: sufferer},
}

// unquantified stands for the rest of Crane's metrics: load averages, disks, networks and containers.
var unquantified = &metric{crane: true}

func findMetric(name string) *metric {
	if i := slices.IndexFunc(metrics, func(m *metric) bool { return m.name == name }); i >= 0 {
		return metrics[i]
	}
	return unquantified
}
