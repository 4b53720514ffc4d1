package workload

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// deploymentLabel is what a pod's spread constraints select its peers by.
const deploymentLabel = "app.kubernetes.io/instance"

// A Spread is the wish of a Deployment's pods to lie evenly over the values of some node labels.
type Spread struct {
	Deployment string
	Over       []string
}

func (s *Spread) applyTo(pod *corev1.Pod) {
	if s == nil {
		return
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, deploymentLabel, s.Deployment)
	for _, key := range s.Over {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.ScheduleAnyway,
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{deploymentLabel: s.Deployment}},
		})
	}
}

// readSpread returns what cuts a group's pods into Deployments, each with the next of the group's shapes.
func readSpread(v configfile.Value, first int) func([]Pod) {
	replicas, over := 10, []string{}
	v.Read(configfile.Fields{
		"replicas": func(v configfile.Value) { replicas = int(v.Int(1, MaxPods)) },
		"over": func(list configfile.Value) {
			list.OneOrMore(func(v configfile.Value) {
				if len(validation.IsQualifiedName(v.Text())) > 0 || slices.Contains(over, v.Text()) {
					v.Fail("over has %.80q; write the keys of node labels, each once", v.Text())
				}
				over = append(over, v.Text())
			})
		},
	})
	if len(over) == 0 {
		v.Fail("spread names no node label; add one, such as over: %s", corev1.LabelHostname)
	}
	return func(pods []Pod) {
		for i := len(pods) - 1; i >= 0; i-- {
			shape, p := pods[i/replicas], &pods[i]
			p.CPUMilli, p.MemoryMiB, p.Cards, p.CardMemoryMiB, p.CardCores = shape.CPUMilli, shape.MemoryMiB, shape.Cards, shape.CardMemoryMiB, shape.CardCores
			p.Spread = &Spread{Deployment: fmt.Sprint(p.Name, "-", first+i-i%replicas), Over: over}
		}
	}
}

// readStep returns what makes each of a group's pods ask for so much more than the one before.
func readStep(v configfile.Value) func([]Pod) {
	var step Pod
	v.Read(configfile.Fields{
		"cpu":           func(v configfile.Value) { step.CPUMilli = readCPU(v) },
		"memory":        func(v configfile.Value) { step.MemoryMiB = readMemory(v) },
		"cardMemoryMiB": func(v configfile.Value) { step.CardMemoryMiB = v.Int(1, 1<<24) },
	})
	return func(pods []Pod) {
		for i := range pods {
			p := &pods[i]
			if step.CardMemoryMiB > 0 && p.CardMemoryMiB == 0 {
				v.Fail("step has cardMemoryMiB, but these pods have none to start from; add it")
			}
			p.CPUMilli += int64(i) * step.CPUMilli
			p.MemoryMiB += int64(i) * step.MemoryMiB
			p.CardMemoryMiB += int64(i) * step.CardMemoryMiB
			if p.CPUMilli > maxCPUMilli || p.MemoryMiB > maxMemoryMiB || p.CardMemoryMiB > 1<<24 {
				v.Fail("after %d steps a pod asks for more than any node can have; take smaller ones", i)
				return
			}
		}
	}
}
