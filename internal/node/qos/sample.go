package qos

import (
	"context"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Machine is a real or a simulated node. Its methods are called one at a time.
type Machine interface {
	// Measure fills in what it can, and returns why it could not fill in more. It never repeats an old value.
	Measure(ctx context.Context, sample *Sample) error
	// SetQuota changes a container's CPU quota, and keeps its period.
	SetQuota(ctx context.Context, container *Container, quota int64) error
	// Rest says that no samples are wanted for now. The next one is a first.
	Rest()
}

// A Sample is a node at one moment.
type Sample struct {
	Time time.Time
	Node *corev1.Node
	// Pods are those on the node that have not finished.
	Pods []*corev1.Pod

	// First is set by a Machine that has no earlier sample to take rates from.
	First bool
	// The whole machine's.
	CPUMilli, MemoryBytes int64

	wanted map[crane.Metric]bool
	series map[crane.Metric][]series
	uses   map[types.UID]*PodUse
	cards  map[types.UID][]*abi.CardUse
}

// PodUse is what a pod's control group tells.
type PodUse struct {
	// Rated is set if the pod was in the last sample too, without which its CPU use is unknown.
	Rated       bool
	CPUMilli    float64
	MemoryBytes int64
	Containers  []*Container
}

// A Container is one that is running.
type Container struct {
	Name, ID string
	CPUMilli hal.Reading[float64]
	// In microseconds. Quota may be abi.NoQuota.
	Quota, Period int64
}

// A Subject is what a series is about. The zero Subject is the node.
type Subject struct {
	Pod *corev1.Pod
	// Container is nil for the pod's total.
	Container       *Container
	Card            *hal.Device
	Disk, Interface string
}

type series struct {
	Subject
	value float64
}

// NewSample returns an empty sample, for a node with some rules.
func NewSample(now time.Time, node *corev1.Node, pods []*corev1.Pod, rules []crane.ActiveRule) *Sample {
	s := &Sample{
		Time: now, Node: node, wanted: map[crane.Metric]bool{}, series: map[crane.Metric][]series{},
		uses: make(map[types.UID]*PodUse, len(pods)), cards: map[types.UID][]*abi.CardUse{},
		Pods: slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
			return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		}),
	}
	for _, rule := range rules {
		s.wanted[rule.Metric] = true
	}
	return s
}

// Wants reports whether a rule reads any of some metrics. One that is dear to measure can otherwise be left out.
func (s *Sample) Wants(metrics ...crane.Metric) bool {
	return slices.ContainsFunc(metrics, func(metric crane.Metric) bool { return s.wanted[metric] })
}

// Add records a series. One about a pod is kept only if it is wanted.
func (s *Sample) Add(metric crane.Metric, about Subject, value float64) {
	if about.Pod == nil || s.wanted[metric] {
		s.series[metric] = append(s.series[metric], series{about, value})
	}
}

// AddCPU records the millicores in use, once CPUMilli is set.
func (s *Sample) AddCPU(used float64) {
	s.Add(crane.CPUUsage, Subject{}, used)
	s.Add(crane.CPUUtilization, Subject{}, 100*used/float64(max(s.CPUMilli, 1)))
}

// AddMemory records the bytes in use, once MemoryBytes is set.
func (s *Sample) AddMemory(used int64) {
	s.Add(crane.MemoryUsage, Subject{}, float64(used))
	s.Add(crane.MemoryUtilization, Subject{}, 100*float64(used)/float64(max(s.MemoryBytes, 1)))
}

// AddPod records a pod's use, and the series that follow from it.
func (s *Sample) AddPod(pod *corev1.Pod, use *PodUse) {
	s.uses[pod.UID] = use
	if use.Rated {
		s.Add(crane.ContainerCPUUsage, Subject{Pod: pod}, use.CPUMilli/1000)
	}
	for _, container := range use.Containers {
		about := Subject{Pod: pod, Container: container}
		if container.CPUMilli.Known {
			s.Add(crane.ContainerCPUUsage, about, container.CPUMilli.Value/1000)
		}
		s.Add(crane.ContainerQuota, about, float64(container.Quota))
		s.Add(crane.ContainerPeriod, about, float64(container.Period))
	}
}

// Use returns what was recorded of a pod, or nil.
func (s *Sample) Use(pod *corev1.Pod) *PodUse { return s.uses[pod.UID] }

// Select returns the series of a metric that a selector matches.
func (s *Sample) Select(metric crane.Metric, selector labels.Selector) []*abi.Sample {
	var samples []*abi.Sample
	for _, each := range s.series[metric] {
		if selector.Empty() || selector.Matches(each.labels()) {
			samples = append(samples, each.sample(metric))
		}
	}
	return samples
}

func (s series) sample(metric crane.Metric) *abi.Sample {
	sample := &abi.Sample{Metric: string(metric), Value: s.value}
	if s.Pod != nil {
		sample.PodUid = string(s.Pod.UID)
	}
	if s.Card != nil {
		sample.CardId = s.Card.ID
	}
	return sample
}

// labels has some that the metric lacks, which no valid rule names.
func (s Subject) labels() labels.Set {
	set := labels.Set{crane.DiskLabel: s.Disk, crane.InterfaceLabel: s.Interface, crane.ContainerNameLabel: "", crane.ContainerIDLabel: ""}
	if s.Pod != nil {
		elastic := elasticOf(s.Pod, elasticCPU)
		set[crane.PodNameLabel], set[crane.PodNamespaceLabel], set[crane.PodUIDLabel] = s.Pod.Name, s.Pod.Namespace, string(s.Pod.UID)
		if s.Container != nil {
			set[crane.ContainerNameLabel], set[crane.ContainerIDLabel] = s.Container.Name, s.Container.ID
			elastic = elasticAmount(specOf(s.Pod, s.Container.Name), elasticCPU)
		}
		set[crane.ElasticLabel] = strconv.FormatBool(elastic > 0)
	}
	if s.Card != nil {
		set[crane.CardIDLabel], set[crane.CardIndexLabel], set[crane.CardVendorLabel] = s.Card.ID, strconv.Itoa(s.Card.Index), string(s.Card.Vendor)
	}
	return set
}
