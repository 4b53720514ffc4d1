package workload

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// deploymentLabel is what a pod's rules select its peers by.
const deploymentLabel = "app.kubernetes.io/instance"

// The keys of a profile that say how a Deployment's pods are to lie.
const (
	spread = "spread"
	near   = "near"
	apart  = "apart"
)

// Peers says how a Deployment's pods are to lie over the values of some node labels.
type Peers struct {
	Deployment string
	// Rule is spread, near or apart.
	Rule     string
	Over     []string
	Required bool
	MaxSkew  int32
}

func (p *Peers) applyTo(pod *corev1.Pod) {
	if p == nil {
		return
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, deploymentLabel, p.Deployment)
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{deploymentLabel: p.Deployment}}
	var terms corev1.PodAffinity
	for _, key := range p.Over {
		constraint := corev1.TopologySpreadConstraint{MaxSkew: p.MaxSkew, TopologyKey: key, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: selector}
		term := corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: selector}
		if p.Required {
			constraint.WhenUnsatisfiable = corev1.DoNotSchedule
			terms.RequiredDuringSchedulingIgnoredDuringExecution = append(terms.RequiredDuringSchedulingIgnoredDuringExecution, term)
		} else {
			terms.PreferredDuringSchedulingIgnoredDuringExecution = append(terms.PreferredDuringSchedulingIgnoredDuringExecution,
				corev1.WeightedPodAffinityTerm{Weight: 1, PodAffinityTerm: term})
		}
		if p.Rule == spread {
			pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, constraint)
		}
	}
	switch p.Rule {
	case near:
		pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &terms}
	case apart:
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: new(corev1.PodAntiAffinity(terms))}
	}
}

// readPeers returns what cuts a group's pods into Deployments, each with the next of the group's shapes.
func readPeers(v configfile.Value, first int) func([]Pod) {
	replicas, peers := 10, Peers{Rule: v.Key, MaxSkew: 1}
	fields := configfile.Fields{
		"replicas": func(v configfile.Value) { replicas = int(v.Int(1, MaxPods)) },
		"required": func(v configfile.Value) { peers.Required = v.Bool() },
		"over": func(list configfile.Value) {
			list.OneOrMore(func(v configfile.Value) {
				if len(validation.IsQualifiedName(v.Text())) > 0 || slices.Contains(peers.Over, v.Text()) {
					v.Fail("over has %.80q; write the keys of node labels, each once", v.Text())
				}
				peers.Over = append(peers.Over, v.Text())
			})
		},
	}
	if peers.Rule == spread {
		fields["maxSkew"] = func(v configfile.Value) { peers.MaxSkew = int32(v.Int(1, MaxPods)) }
	}
	if v.Read(fields); len(peers.Over) == 0 {
		v.Fail("%s names no node label; add one, such as over: %s", peers.Rule, corev1.LabelHostname)
	}
	return func(pods []Pod) {
		for i := len(pods) - 1; i >= 0; i-- {
			shape, p, own := pods[i/replicas], &pods[i], peers
			if p.Peers != nil {
				v.Fail("these pods have both %s and %s; keep one", p.Peers.Rule, peers.Rule)
				return
			}
			p.CPUMilli, p.MemoryMiB, p.Cards, p.CardMemoryMiB, p.CardCores = shape.CPUMilli, shape.MemoryMiB, shape.Cards, shape.CardMemoryMiB, shape.CardCores
			own.Deployment, p.Peers = fmt.Sprint(p.Name, "-", first+i-i%replicas), &own
		}
	}
}
