package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// A podGroup is a pod that the last sample found.
type podGroup struct {
	path string
	// containers holds the paths of the running ones by id.
	containers map[string]string
}

// groupUID returns the uid in a pod's group. That of a static pod is not its mirror's.
func groupUID(pod *corev1.Pod) string {
	return cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID))
}

func running(pod *corev1.Pod) []corev1.ContainerStatus {
	all := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
	return slices.DeleteFunc(all, func(status corev1.ContainerStatus) bool { return status.State.Running == nil })
}

// vanished reports whether an error means only that a group was removed, before or while it was read.
func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV)
}

func (p *Probe) addPods(s *qos.Sample) (failure error) {
	before := p.pods
	p.pods = make(map[types.UID]*podGroup, len(before))
	if p.groups == nil {
		if p.groups, failure = openGroups(p.CgroupDir); failure != nil {
			return failure
		}
	}
	search, expected := sync.OnceValue(p.groups.findPods), 0
	for _, pod := range s.Pods {
		group, statuses := before[pod.UID], running(pod)
		if group == nil && len(statuses) > 0 {
			expected++
			if path := search()[groupUID(pod)]; path != "" {
				group = &podGroup{path: path}
			}
		}
		if group == nil {
			continue
		}
		if err := p.addPod(s, pod, group, statuses); err == nil {
			p.pods[pod.UID] = group
		} else if !vanished(err) {
			failure = fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
	}
	if expected > 0 && len(p.pods) == 0 && failure == nil {
		return fmt.Errorf("%s has the control group of no running pod; mount the host's there, or give --cgroup-dir", p.CgroupDir)
	}
	return cmp.Or(failure, p.addPodDetails(s))
}

func (p *Probe) addPod(s *qos.Sample, pod *corev1.Pod, group *podGroup, statuses []corev1.ContainerStatus) error {
	const milliPerMicrosecond = 1e-3
	use := &qos.PodUse{}
	spent, err := p.groups.cpuTime(group.path)
	if err == nil {
		use.MemoryBytes, err = p.groups.workingSet(group.path)
	}
	if err != nil {
		return err
	}
	known := group.containers
	group.containers = make(map[string]string, len(statuses))
	for _, status := range statuses {
		_, id, _ := strings.Cut(status.ContainerID, "://")
		path := known[id]
		if path == "" && id != "" {
			path = p.groups.findContainer(group.path, id)
		}
		if path == "" {
			continue
		}
		container := &qos.Container{Name: status.Name, ID: id}
		spent, err := p.groups.cpuTime(path)
		if err == nil {
			container.Quota, container.Period, err = p.groups.quota(path)
		}
		if vanished(err) {
			continue
		} else if err != nil {
			return err
		}
		container.CPUMilli.Value, container.CPUMilli.Known = p.rates.perSecond(id, "cpu", float64(spent)*milliPerMicrosecond)
		group.containers[id], use.Containers = path, append(use.Containers, container)
	}
	use.CPUMilli, use.Rated = p.rates.perSecond(string(pod.UID), "cpu", float64(spent)*milliPerMicrosecond)
	s.AddPod(pod, use)
	return nil
}

// addPodDetails reads the files that only some rules need.
func (p *Probe) addPodDetails(s *qos.Sample) (failure error) {
	for _, pod := range s.Pods {
		group, total := p.pods[pod.UID], qos.Subject{Pod: pod}
		if group == nil {
			continue
		}
		if s.Wants(crane.ContainerQuota, crane.ContainerPeriod) {
			if quota, period, err := p.groups.quota(group.path); err == nil {
				s.Add(crane.ContainerQuota, total, float64(quota))
				s.Add(crane.ContainerPeriod, total, float64(period))
			}
		}
		if s.Wants(crane.ContainerShares) {
			p.addShares(s, total, group.path)
			for _, container := range s.Use(pod).Containers {
				p.addShares(s, qos.Subject{Pod: pod, Container: container}, group.containers[container.ID])
			}
		}
		for _, stall := range podStalls {
			if !s.Wants(stall.metric) {
				continue
			}
			if stalled, err := p.groups.stalled(group.path, stall.resource); err == nil {
				p.addRate(s, stall.metric, total, uint64(stalled), percentPerMicrosecond)
			} else {
				failure = errors.New("some have no pressure stall figures, which need control groups of version 2 and psi=1")
			}
		}
	}
	return failure
}

var podStalls = []struct {
	resource string
	metric   crane.Metric
}{{"cpu", crane.PodCPUPressure}, {"memory", crane.PodMemoryPressure}, {"io", crane.PodIOPressure}}

func (p *Probe) addShares(s *qos.Sample, about qos.Subject, path string) {
	if shares, err := p.groups.shares(path); err == nil {
		s.Add(crane.ContainerShares, about, float64(shares))
	}
}

// addCards asks the driver only for a rule that needs it, since a card that hangs holds the cycle up.
func (p *Probe) addCards(ctx context.Context, s *qos.Sample) error {
	if !s.Wants(qos.CardMetrics...) {
		return nil
	}
	byUID := make(map[string]*corev1.Pod, len(s.Pods))
	for _, pod := range s.Pods {
		byUID[groupUID(pod)] = pod
	}
	cards, err := p.Cards(ctx, s)
	for _, card := range cards {
		card.Owner = func(pid int) (*corev1.Pod, bool) {
			text, err := os.ReadFile(filepath.Join(p.ProcDir, strconv.Itoa(pid), "cgroup"))
			return byUID[uidIn(string(text))], err == nil
		}
		s.AddCard(card)
	}
	return err
}
