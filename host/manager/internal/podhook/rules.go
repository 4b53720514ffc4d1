package podhook

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/manager/internal/claims"
	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// Rules say what becomes of a pod. The workloads' webhooks apply them to templates, ahead of time.
type Rules struct {
	Vendors hami.Vendors
	Claims  claims.Finder
	// Scheduler is the name that pods are given. Those that name one of Aliases keep it.
	Scheduler string
	Aliases   []string
	// KeepDefault leaves the default scheduler its pods, though they want cards.
	KeepDefault bool
	// QuotaPods takes from the default scheduler every pod of a quota that is not built in.
	QuotaPods bool
	// System lists the namespaces in which an outage refuses nothing.
	System []string
}

// Serves reports whether a pod names Inlay.
func (r *Rules) Serves(pod *corev1.Pod) bool {
	return pod.Spec.SchedulerName == r.Scheduler || slices.Contains(r.Aliases, pod.Spec.SchedulerName)
}

// MayTake reports whether a pod names no scheduler but Inlay or the default one.
func (r *Rules) MayTake(pod *corev1.Pod) bool {
	return pod.Spec.SchedulerName == "" || pod.Spec.SchedulerName == corev1.DefaultSchedulerName || r.Serves(pod)
}

// Take gives a pod to Inlay, unless it has chosen a scheduler.
func (r *Rules) Take(pod *corev1.Pod) {
	if r.MayTake(pod) && !r.Serves(pod) {
		pod.Spec.SchedulerName = r.Scheduler
	}
}

// Apply gives a pod its defaults and its scheduler, or says why it cannot run. The index is read only for QuotaPods.
func (r *Rules) Apply(pod *corev1.Pod, claimed claims.Cards, index *elasticquota.Index) (warnings []string, err error) {
	if len(pod.Spec.Containers) == 0 {
		return nil, errors.New("pod has no containers")
	}
	// A mirror pod only tells of what a kubelet runs already.
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror || !r.MayTake(pod) {
		return nil, nil
	}
	// Whoever makes a pod can label it, so opting out is no way out of a quota.
	take := r.QuotaPods && inOwnQuota(pod, index)
	if pod.Labels[hami.WebhookLabel] != hami.WebhookIgnore && (take || r.Serves(pod) || !r.KeepDefault) {
		var wantsCards bool
		wantsCards, warnings = r.setDefaults(pod, claimed)
		if wantsCards || claimed.Any() {
			more, err := r.check(pod)
			if err != nil {
				return nil, err
			}
			warnings = append(warnings, more...)
		}
		// A claim that is still to come may be for cards. A pod that names its node can only join a claim that has them.
		take = take || wantsCards || (claimed.Any() || claimed.Unknown) && pod.Spec.NodeName == ""
	}
	if take && pod.Spec.NodeName != "" {
		return nil, errors.New("pod has node assigned, so it would pass the scheduler by; in place of nodeName give a nodeSelector for " + corev1.LabelHostname)
	} else if take {
		r.Take(pod)
	}
	if _, err := podgroup.RunTime(pod); err != nil && r.Serves(pod) {
		return nil, err
	}
	return warnings, nil
}

// inOwnQuota believes a label, since its quota may have been made a moment ago.
func inOwnQuota(pod *corev1.Pod, index *elasticquota.Index) bool {
	name := pod.Labels[elasticquota.NameLabel]
	if name == "" {
		name = index.Of(pod)
	}
	return name != "" && !elasticquota.IsBuiltIn(name)
}

func (r *Rules) setDefaults(pod *corev1.Pod, claimed claims.Cards) (wantsCards bool, warnings []string) {
	for row := range hami.Rows(pod) {
		container := hami.ContainerAt(pod, row)
		for _, vendor := range r.Vendors {
			translated := vendor.Translate(container)
			reserved := vendor.Reserved(container)
			if len(reserved) > 0 && !translated {
				setLimits(vendor, container, reserved)
				reserved = vendor.Reserved(container)
			}
			counted := translated || slices.Contains(reserved, vendor.Count) || slices.ContainsFunc(reserved, vendor.IsPart)
			if len(reserved) > 0 && !counted {
				warnings = append(warnings, fmt.Sprintf("container %.63s has %s but no %s, so it gets no card", container.Name, reserved[0], vendor.Count))
			}
			wantsCards = wantsCards || counted || len(reserved) > 0 && !vendor.NeedsCount
			if vendor.Word == string(hal.NVIDIA) {
				setRuntime(vendor, pod, container, counted || claimed.Has(container, vendor))
			}
		}
	}
	return wantsCards, warnings
}

// setLimits writes only what a vendor's own defaults would not give anyway.
func setLimits(vendor *hami.Vendor, container *corev1.Container, reserved []corev1.ResourceName) {
	limits := container.Resources.Limits
	has := func(name corev1.ResourceName) bool { _, ok := limits[name]; return ok }
	if !has(vendor.Count) && vendor.DefaultCount > 0 && slices.ContainsFunc(reserved, has) && !slices.ContainsFunc(reserved, vendor.IsPart) {
		limits[vendor.Count] = *resource.NewQuantity(vendor.DefaultCount, resource.DecimalSI)
	}
	count, percent := limits[vendor.Count], limits[vendor.MemoryPercent]
	allMemory := !has(vendor.Memory) && (!has(vendor.MemoryPercent) || percent.CmpInt64(100) == 0)
	if vendor.Word == string(hal.NVIDIA) && count.Sign() > 0 && allMemory && !has(vendor.Cores) {
		limits[vendor.Cores] = *resource.NewQuantity(100, resource.DecimalSI)
	}
}

func setRuntime(nvidia *hami.Vendor, pod *corev1.Pod, container *corev1.Container, hasCards bool) {
	if priority, given := container.Resources.Limits[nvidia.Priority]; given {
		setVariable(container, "CUDA_TASK_PRIORITY", strconv.FormatInt(priority.Value(), 10))
	}
	if hasCards && nvidia.CorePolicy != "" {
		setVariable(container, "GPU_CORE_UTILIZATION_POLICY", nvidia.CorePolicy)
	}
	if hasCards && nvidia.RuntimeClass != "" && pod.Spec.RuntimeClassName == nil {
		pod.Spec.RuntimeClassName = new(nvidia.RuntimeClass)
	}
	if !hasCards && nvidia.OverwriteEnv {
		setVariable(container, "NVIDIA_VISIBLE_DEVICES", "none")
	}
}

// setVariable appends, since the last variable of a name counts.
func setVariable(container *corev1.Container, name, value string) {
	set := false
	for _, variable := range container.Env {
		if variable.Name == name {
			set = variable.Value == value
		}
	}
	if !set {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: value})
	}
}

// check is for a pod that wants cards.
func (r *Rules) check(pod *corev1.Pod) (warnings []string, err error) {
	requests, err := r.Vendors.Requests(pod)
	if err != nil {
		return nil, err
	}
	shares := slices.ContainsFunc(requests, func(r hami.Request) bool { return !r.Whole() })
	for row := range hami.Rows(pod) {
		switch c := hami.ContainerAt(pod, row); {
		case c.SecurityContext == nil || c.SecurityContext.Privileged == nil || !*c.SecurityContext.Privileged:
		case shares:
			return nil, fmt.Errorf("container %.63s is privileged, so nothing would hold it to the pod's share; ask for whole cards or drop privileged", c.Name)
		default:
			warnings = append(warnings, fmt.Sprintf("container %.63s is privileged, so it sees all cards of its node and must keep to its own", c.Name))
		}
	}
	return warnings, nil
}

// Reserves is CEL for [hami.Vendors.Reserves] of a pod or a template.
func (r *Rules) Reserves(pod string) string {
	return fmt.Sprintf("(%s.?spec.?containers.orValue([]) + %[1]s.?spec.?initContainers.orValue([])).exists(c, "+
		"[c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(l, "+
		"l.exists(k, k.contains('/') && k.matches(%q) && string(l[k]) != '0')))", pod, r.Vendors.ReservationPattern())
}

// HasClaims is CEL for a pod or a template with ResourceClaims of any kind.
func HasClaims(pod string) string { return "size(" + pod + ".?spec.?resourceClaims.orValue([])) > 0" }

// Names is CEL for a pod or a template that names Inlay or one of some further schedulers.
func (r *Rules) Names(pod string, further ...string) string {
	return fmt.Sprintf("%s.?spec.?schedulerName.orValue('') in %s", pod, hooks.List(slices.Concat([]string{r.Scheduler}, r.Aliases, further)))
}

// OutsideSystem is CEL for a request in none of the system's namespaces.
func (r *Rules) OutsideSystem() string { return "!(request.namespace in " + hooks.List(r.System) + ")" }
