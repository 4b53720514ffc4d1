package workloadhook

import (
	"fmt"
	"hash/fnv"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// A RayService runs two clusters during an upgrade, and a RayJob a new one for each attempt.
var rayGroup = podgroup.NamedByLabel("ray-", "ray.io/cluster")

// jobGroup tells a Job from an earlier one of its name, whose pods may still be there.
func jobGroup(d *document) string {
	if !d.Spec.ManualSelector {
		return podgroup.NamedByLabel("job-", batchv1.ControllerUidLabel)
	}
	// Its pods have no such label, and are its own by the selector alone.
	hash := fnv.New64a()
	hash.Write([]byte(metav1.FormatLabelSelector(d.Spec.Selector)))
	return fmt.Sprintf("job-%016x", hash.Sum64())
}

func (w *workload) asksForGroup() bool { return w.Annotations[podgroup.OptInKey] == "true" }

// inGroup reports whether a template has the group that its workload would give it.
func (w *workload) inGroup(p *part) bool {
	return w.group != "" && p.Pod.Annotations[podgroup.NameKey] == w.group
}

// hasOwnGroup reports whether the user has put a template in some other group.
func (w *workload) hasOwnGroup(p *part) bool {
	labels := p.Pod.Labels
	return !w.inGroup(p) && labels[podgroup.Label]+labels[podgroup.LegacyLabel]+p.Pod.Annotations[podgroup.NameKey] != ""
}

// groupSize returns the size of the group that a workload should be, or 0.
func (c *Checker) groupSize(w *workload) (size int64) {
	for _, p := range w.parts {
		if p.least > 0 && (w.hasOwnGroup(p) || !c.Rules.MayTake(p.Pod)) {
			return 0
		}
		size += p.least
	}
	worthwhile := size > 1 || w.Annotations[podgroup.TopologyKey] != ""
	if w.asksForGroup() || w.group == rayGroup && w.Annotations[podgroup.OptInKey] == "" && worthwhile {
		return size
	}
	return 0
}

// members returns the templates that are in the workload's group, how many pods of them are certain to be made, and
// how many the group waits for.
func (w *workload) members() (parts []*part, certain, awaited int64) {
	for _, p := range w.parts {
		if w.inGroup(p) {
			size, _ := strconv.ParseInt(p.Pod.Annotations[podgroup.MinKey], 10, 64) // Validation refuses what is no number.
			parts, certain, awaited = append(parts, p), certain+p.least, max(awaited, size)
		}
	}
	return parts, certain, awaited
}

// setGroup leaves out a group of Ray workers that has no minimum, whose pods could else stand in for needed ones.
func (c *Checker) setGroup(w, old *workload) {
	size := c.groupSize(w)
	for _, p := range w.parts {
		template := &p.Pod.ObjectMeta
		if w.inGroup(p) {
			delete(template.Annotations, podgroup.NameKey)
			delete(template.Annotations, podgroup.MinKey)
			if old != nil && template.Annotations[podgroup.TopologyKey] == old.Annotations[podgroup.TopologyKey] {
				delete(template.Annotations, podgroup.TopologyKey)
			}
		}
		if size > 0 && p.least > 0 {
			metav1.SetMetaDataAnnotation(template, podgroup.NameKey, w.group)
			metav1.SetMetaDataAnnotation(template, podgroup.MinKey, strconv.FormatInt(size, 10))
			if topology := w.Annotations[podgroup.TopologyKey]; topology != "" {
				template.Annotations[podgroup.TopologyKey] = topology
			}
		}
	}
}

// restoreGroup is restore for one template's group.
func (w *workload) restoreGroup(p, was *part, old *workload) {
	if !old.inGroup(was) || p.Pod.Annotations[podgroup.NameKey] != "" || w.hasOwnGroup(p) {
		return
	}
	keys := []string{podgroup.NameKey, podgroup.MinKey}
	if old.Annotations[podgroup.TopologyKey] != "" {
		keys = append(keys, podgroup.TopologyKey)
	}
	for _, key := range keys {
		if value, had := was.Pod.Annotations[key]; had {
			metav1.SetMetaDataAnnotation(&p.Pod.ObjectMeta, key, value)
		}
	}
}

// regroups reports whether an update must write the group anew. A minimum that has been raised is no reason to
// restart what runs, but under one that has been lowered the group could never be complete again.
func (c *Checker) regroups(w, old *workload) bool {
	_, certain, awaited := w.members()
	return certain < awaited || old.suspended && c.groupSize(w) != awaited
}

func (w *workload) groupMarksDiffer(old *workload) bool {
	return old == nil || w.Annotations[podgroup.OptInKey] != old.Annotations[podgroup.OptInKey] ||
		w.Annotations[podgroup.TopologyKey] != old.Annotations[podgroup.TopologyKey]
}
