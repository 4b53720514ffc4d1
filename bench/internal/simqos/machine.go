package simqos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// period is the kubelet's, in microseconds.
const period = 100_000

// A machine is a simulated node. Its pods take what their scripts say, within their quotas, and share the CPU in
// proportion when there is too little.
type machine struct {
	events events.EventRecorder
	awake  bool
	pods   map[types.UID]*process
	// quotas holds those that have been set, by container id.
	quotas map[string]int64
	cards  cards
}

// A process is a pod at work. All of its load is its first container's.
type process struct {
	pod    *corev1.Pod
	script string
	load   workload.Load
	shares []hami.Share
	// The load's clock starts again when its script changes. ends is set once the pod has been evicted.
	began, ends time.Time
	use         workload.Use
	sampled     bool
}

func newMachine(recorder events.EventRecorder) *machine {
	return &machine{events: recorder, pods: map[types.UID]*process{}, quotas: map[string]int64{}}
}

func (m *machine) Rest() {
	m.awake = false
	clear(m.pods)
}

func (m *machine) SetQuota(_ context.Context, container *qos.Container, quota int64) error {
	if quota < abi.MinQuota && quota != abi.NoQuota {
		return fmt.Errorf("a kernel would refuse a quota of %d µs", quota)
	}
	m.quotas[container.ID] = quota
	return nil
}

// evicted lets a pod use all of its grace period.
func (m *machine) evicted(now time.Time, eviction qos.Evicted) {
	grace := eviction.GraceSeconds
	if grace == crane.OwnGrace {
		grace = *cmp.Or(eviction.Pod.Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	}
	m.pods[eviction.Pod.UID].ends = now.Add(time.Duration(grace) * time.Second)
}

// follow returns the processes that run now.
func (m *machine) follow(s *qos.Sample) (running []*process) {
	before := m.pods
	m.pods = make(map[types.UID]*process, len(s.Pods))
	for _, pod := range s.Pods {
		p := before[pod.UID]
		if p == nil {
			p = &process{began: s.Time, shares: sharesOf(pod)}
		}
		if script := pod.Annotations[workload.LoadKey]; script != p.script {
			p.script, p.began, p.load = script, s.Time, m.parse(pod, script)
		}
		if p.pod, m.pods[pod.UID] = pod, p; !p.ends.IsZero() && s.Time.After(p.ends) || len(pod.Spec.Containers) == 0 {
			continue
		}
		requests := pod.Spec.Containers[0].Resources.Requests
		p.use = p.load.At(s.Time.Sub(p.began), workload.Use{CPUMilli: requests.Cpu().MilliValue(), MemoryMiB: requests.Memory().Value() >> 20, CardMemoryMiB: wholeShare})
		running = append(running, p)
	}
	maps.DeleteFunc(m.quotas, func(id string, _ int64) bool { return m.pods[types.UID(id)] == nil })
	return running
}

func (m *machine) parse(pod *corev1.Pod, script string) workload.Load {
	if script == "" {
		return nil
	}
	load, err := workload.ParseLoad(script)
	if err != nil {
		m.events.Eventf(pod, nil, corev1.EventTypeWarning, "InvalidLoad", "Simulate", "The pod uses what it requests: %s", err)
		return nil
	}
	return load
}

func (m *machine) container(pod *corev1.Pod) *qos.Container {
	spec := &pod.Spec.Containers[0]
	container := &qos.Container{Name: spec.Name, ID: string(pod.UID), Quota: abi.NoQuota, Period: period}
	if limit := spec.Resources.Limits.Cpu().MilliValue(); limit > 0 {
		container.Quota = max(limit*period/1000, abi.MinQuota)
	}
	container.Quota = cmp.Or(m.quotas[container.ID], container.Quota)
	return container
}

func (m *machine) Measure(ctx context.Context, s *qos.Sample) error {
	s.First, m.awake = !m.awake, true
	s.CPUMilli = cmp.Or(s.Node.Status.Capacity.Cpu().MilliValue(), s.Node.Status.Allocatable.Cpu().MilliValue())
	s.MemoryBytes = cmp.Or(s.Node.Status.Capacity.Memory().Value(), s.Node.Status.Allocatable.Memory().Value())
	running := m.follow(s)
	uses := make([]*qos.PodUse, len(running))
	var wanted float64
	var memory int64
	for i, p := range running {
		container := m.container(p.pod)
		uses[i] = &qos.PodUse{Rated: p.sampled, CPUMilli: float64(p.use.CPUMilli), MemoryBytes: p.use.MemoryMiB << 20, Containers: []*qos.Container{container}}
		if container.Quota != abi.NoQuota {
			uses[i].CPUMilli = min(uses[i].CPUMilli, float64(container.Quota)*1000/period)
		}
		wanted, memory, p.sampled = wanted+uses[i].CPUMilli, memory+uses[i].MemoryBytes, true
	}
	granted := min(1, float64(s.CPUMilli)/max(wanted, 1))
	for i, use := range uses {
		use.CPUMilli *= granted
		use.Containers[0].CPUMilli = hal.Reading[float64]{Value: use.CPUMilli, Known: use.Rated}
		s.AddPod(running[i].pod, use)
	}
	s.AddMemory(min(memory, s.MemoryBytes))
	if !s.First {
		s.AddCPU(wanted * granted)
		s.Add(crane.CPUPressure, qos.Subject{}, 100*(1-granted))
	}
	if !s.Wants(qos.CardMetrics...) {
		return nil
	}
	return m.cards.measure(ctx, s, running)
}
