package probe

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/agent/internal/runq"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// Latencies holds each pod's waits for a CPU, as of the last sample.
type Latencies struct {
	// tracer is nil where the scheduler's statistics stand in. refused is set once the kernel has said no.
	tracer  *runq.Tracer
	refused bool

	mu    sync.Mutex
	waits map[types.UID]*PodWaits
}

// PodWaits is all of a pod's waits since it was first sampled. It is never changed.
type PodWaits struct {
	runq.Histogram
	Pod *corev1.Pod
	// Traced is set if eBPF saw each wait. Otherwise a thread's waits in one interval all count as their mean.
	Traced bool
	group  uint64
}

// Waits is safe for concurrent use. Its result must not be changed.
func (l *Latencies) Waits() map[types.UID]*PodWaits {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waits
}

func (l *Latencies) publish(waits map[types.UID]*PodWaits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waits = waits
}

func (l *Latencies) stop() {
	if l.tracer != nil {
		l.tracer.Close()
	}
	l.tracer = nil
	l.publish(nil)
}

func (p *Probe) addWaits(ctx context.Context, s *qos.Sample) (failure error) {
	if p.tracer == nil && !p.refused && !p.NoBPF {
		var err error
		if p.tracer, err = p.attach(); err != nil {
			p.refused = true
			klog.FromContext(ctx).Info("Run-queue latency comes from the scheduler's statistics, since eBPF needs BTF, CAP_BPF and CAP_PERFMON", "cause", err.Error())
		}
	}
	// A file for each thread is too dear to read for nobody.
	estimate := p.tracer == nil && s.Wants(crane.PodLatencyP50, crane.PodLatencyP99)
	before, after := p.Waits(), map[types.UID]*PodWaits{}
	for _, pod := range s.Pods {
		group, earlier := p.pods[pod.UID], before[pod.UID]
		if group == nil {
			continue
		}
		waits := &PodWaits{Pod: pod, Traced: p.tracer != nil}
		if earlier != nil {
			waits.Histogram, waits.group = earlier.Histogram, earlier.group
		}
		if estimate || s.Wants(crane.ContainerWait) {
			p.addStatistics(s, pod, group, &waits.Histogram)
		}
		if waits.Traced {
			if err := p.trace(waits, group); err != nil {
				failure = err
				continue
			}
		} else if !estimate {
			continue
		}
		if after[pod.UID] = waits; earlier != nil {
			recent := waits.Since(&earlier.Histogram)
			s.Add(crane.PodLatencyP50, qos.Subject{Pod: pod}, recent.Quantile(0.5).Seconds()*1e6)
			s.Add(crane.PodLatencyP99, qos.Subject{Pod: pod}, recent.Quantile(0.99).Seconds()*1e6)
		}
	}
	for uid, earlier := range before {
		if after[uid] == nil && earlier.Traced {
			p.tracer.Forget(earlier.group)
		}
	}
	p.publish(after)
	return failure
}

func (p *Probe) trace(waits *PodWaits, group *podGroup) (err error) {
	if waits.group == 0 {
		info, err := os.Stat(filepath.Join(p.groups.cpu, group.path))
		if err != nil {
			return err
		}
		waits.group = info.Sys().(*syscall.Stat_t).Ino
	}
	waits.Histogram, err = p.tracer.Read(waits.group)
	return err
}

// addStatistics records the time that a pod's containers have waited, and adds their waits to a histogram. A thread
// counts from its second sample on.
func (p *Probe) addStatistics(s *qos.Sample, pod *corev1.Pod, group *podGroup, histogram *runq.Histogram) {
	var total time.Duration
	anyKnown := false
	for _, container := range s.Use(pod).Containers {
		var own time.Duration
		known := false
		for _, thread := range p.groups.threads(group.containers[container.ID]) {
			if waits, waited, ok := p.threadWaits(thread); ok {
				histogram.Add(waits, waited)
				own, known = own+waited, true
			}
		}
		if known {
			s.Add(crane.ContainerWait, qos.Subject{Pod: pod, Container: container}, float64(own.Microseconds())/p.rates.seconds)
			total, anyKnown = total+own, true
		}
	}
	if anyKnown {
		s.Add(crane.ContainerWait, qos.Subject{Pod: pod}, float64(total.Microseconds())/p.rates.seconds)
	}
}

func (p *Probe) threadWaits(thread string) (waits uint64, waited time.Duration, known bool) {
	id, _ := strconv.Atoi(thread) // There is no process 0.
	process, err := p.proc.Proc(id)
	if err != nil {
		return 0, 0, false
	}
	stat, err := process.Schedstat()
	if err != nil {
		return 0, 0, false
	}
	slices, slicesKnown := p.rates.growth(thread, "slices", float64(stat.RunTimeslices))
	nanoseconds, waitKnown := p.rates.growth(thread, "wait", float64(stat.WaitingNanoseconds))
	return uint64(slices), time.Duration(nanoseconds), slicesKnown && waitKnown
}
