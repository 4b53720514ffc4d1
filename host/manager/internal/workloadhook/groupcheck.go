package workloadhook

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	lists "k8s.io/apiserver/pkg/quota/v1"

	"github.com/inlay-scheduler/inlay/host/manager/internal/podspec"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// checkGroupKeys is for a template or a workload.
func checkGroupKeys(annotations map[string]string) error {
	if text, given := annotations[podgroup.MinKey]; given {
		if size, err := strconv.ParseInt(text, 10, 32); err != nil || size < 1 {
			return fmt.Errorf("annotation %s is %.40q; write a number of pods, 1 or more", podgroup.MinKey, text)
		}
	}
	if label := annotations[podgroup.TopologyKey]; label != "" && len(validation.IsQualifiedName(label)) > 0 {
		return fmt.Errorf("annotation %s is %.80q; write the key of a node label, such as %s", podgroup.TopologyKey, label, corev1.LabelTopologyZone)
	}
	return nil
}

func (r *review) checkGroup() error {
	members, certain, awaited := r.w.members()
	if r.w.groupMarksDiffer(r.old) {
		if err := r.checkOptIn(len(members) > 0); err != nil {
			return err
		}
	}
	if 0 < certain && certain < awaited && !r.wasAsShort(certain) {
		return fmt.Errorf("its pods wait until there are %d, but it would make only %d; suspend it before making it smaller", awaited, certain)
	}
	if !slices.ContainsFunc(members, func(p *part) bool { return r.checked[p] != nil }) {
		return nil
	}
	return r.checkGroupFits(members)
}

func (r *review) wasAsShort(certain int64) bool {
	if r.old == nil {
		return false
	}
	_, before, awaited := r.old.members()
	return 0 < before && before <= certain && before < awaited
}

func (r *review) checkOptIn(grouped bool) error {
	w, optIn := r.w, r.w.Annotations[podgroup.OptInKey]
	switch {
	case optIn != "" && optIn != "true" && optIn != "false":
		return fmt.Errorf(`annotation %s is %.40q; write "true" or "false"`, podgroup.OptInKey, optIn)
	case w.asksForGroup() && w.group == "":
		return fmt.Errorf("annotation %s is for a Job, or for a RayJob or RayService with a cluster of its own; remove it", podgroup.OptInKey)
	case w.asksForGroup() && slices.ContainsFunc(w.parts, func(p *part) bool { return p.least > 0 && !r.Rules.MayTake(p.Pod) }):
		return fmt.Errorf("annotation %s asks Inlay for a group, but a template names another scheduler; remove one of them", podgroup.OptInKey)
	case r.old != nil && r.old.frozen:
		r.warn("a %s's group changes only while it is suspended", w.kind.Kind)
	case !grouped && !w.asksForGroup() && (w.Labels[queueLabel] != "" || slices.ContainsFunc(w.parts, w.hasOwnGroup)):
		// The scheduler reads the topology from the workload of a group that the webhook has not made.
	case !grouped && (w.asksForGroup() || w.Annotations[podgroup.TopologyKey] != ""):
		r.warn("annotations %s and %s have no effect: it has no pods, a group of its own, or has not opted in", podgroup.OptInKey, podgroup.TopologyKey)
	}
	return checkGroupKeys(w.Annotations)
}

func (r *review) checkGroupFits(members []*part) error {
	var first *corev1.Pod
	var size int64
	var demand corev1.ResourceList
	for _, p := range members {
		pod := r.checked[p]
		if pod == nil { // It has passed before, and needs only its defaults.
			pod = p.Pod.DeepCopy()
			_, _ = r.Rules.Apply(pod, p.claimed, r.index)
		}
		if first == nil {
			first = pod
		} else if a, b := r.quotaName(first), r.quotaName(pod); a != b {
			return fmt.Errorf("its group has pods in the quotas %q and %q, but must be in one; put label %s on the %s itself", a, b, quotaLabel, r.w.kind.Kind)
		}
		size, demand = size+p.least, lists.Add(demand, times(podspec.Demand(r.Rules.Vendors, pod, r.Gates), p.least))
		if copies, _ := r.Nodes.Room(pod, p.least); 0 < copies && copies < p.least {
			r.warn("%s: the group needs %d of this pod, but the present nodes could hold only %d, even if idle", p.field, p.least, copies)
		}
	}
	path, err := r.pathOf(first)
	if err != nil {
		return err
	}
	excess, err := r.excess(path, first, demand)
	if err == nil && excess != "" {
		err = fmt.Errorf("its group of %d pods %s, so it could never run; make it smaller, or name another quota in label %s", size, excess, quotaLabel)
	}
	return err
}

func (r *review) quotaName(pod *corev1.Pod) string {
	if label := pod.Labels[quotaLabel]; label != "" {
		return label
	}
	return r.index.Of(pod)
}
