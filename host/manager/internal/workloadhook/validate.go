package workloadhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podspec"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A review is the validation of one workload that is created or updated.
type review struct {
	*Checker
	ctx      context.Context
	w, old   *workload
	index    *elasticquota.Index
	warnings []string
	// checked holds a pod of each template that Inlay will schedule and this review has judged.
	checked map[*part]*corev1.Pod
}

// validate has no old workload when one is created, and no new one when one is deleted.
func (c *Checker) validate(ctx context.Context, w, old *workload) (warnings []string, err error) {
	switch {
	case w == nil && slices.Contains(old.Finalizers, kaiwoFinalizer):
		return []string{"it stays until you remove the finalizer " + kaiwoFinalizer + ", which Inlay neither adds nor removes"}, nil
	case w == nil || w.DeletionTimestamp != nil:
		return nil, nil
	case len(w.parts) > mostParts:
		return nil, fmt.Errorf("it has %d pod templates, but the limit is %d; use fewer worker groups", len(w.parts), mostParts)
	}
	if _, labelled := w.Labels[managedLabel]; old == nil && c.Enforce && !labelled && c.reserves(w) {
		return nil, fmt.Errorf(`a %s that reserves GPUs must have the label %s: "true"`, w.kind.Kind, managedLabel)
	}
	r := &review{Checker: c, ctx: ctx, w: w, old: old, checked: map[*part]*corev1.Pod{}}
	if r.index, err = c.Quotas(ctx); err != nil {
		return nil, hooks.Failed(err)
	}
	err = r.run()
	return r.warnings, err
}

func (r *review) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.warnings, text) {
		r.warnings = append(r.warnings, text)
	}
}

// run judges only the templates that are new, changed or about to run, so that a workload which has stopped
// fitting can still be scaled down, suspended or relabelled.
func (r *review) run() error {
	for _, p := range r.w.parts {
		was := r.old.counterpart(p)
		err := r.checkMove(p, was)
		if err == nil && (was == nil || !p.Equal(was.Template) || p.pods > 0 && was.pods == 0 || p.malformed != nil && was.malformed == nil) {
			err = r.checkPart(p)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.field, err)
		}
	}
	return r.checkGroup()
}

// checkMove lets a label be removed, which moves no pod.
func (r *review) checkMove(p, was *part) error {
	if was == nil || !r.old.running {
		return nil
	}
	before, after := was.Pod.Labels[quotaLabel], p.Pod.Labels[quotaLabel]
	if r.w.Labels[quotaLabel] != r.old.Labels[quotaLabel] || r.w.managed() && r.w.quota() != r.old.quota() {
		after = cmp.Or(r.w.quotaOf(p, r.old), after)
	}
	ofNamespace := r.index.Find(r.w.Namespace, "")
	if before, after = cmp.Or(before, ofNamespace), cmp.Or(after, ofNamespace); before != after {
		return fmt.Errorf("the %s is running in quota %q and cannot move to %q; suspend it first", r.w.kind.Kind, before, after)
	}
	return nil
}

func (r *review) checkPart(p *part) error {
	if p.Err != nil {
		return p.Err
	}
	pod := p.Pod.DeepCopy()
	warnings, err := r.Rules.Apply(pod, p.claimed, r.index)
	for _, warning := range warnings {
		r.warn("%s: %s", p.field, warning)
	}
	if want := r.w.Labels[quotaLabel]; want != "" && want != pod.Labels[quotaLabel] && !r.w.managed() {
		r.warn(`label %s reaches the pods only with the label %s: "true"`, quotaLabel, managedLabel)
	}
	if err != nil {
		return err
	} else if !r.Rules.Serves(pod) {
		if r.w.managed() && !r.Rules.MayTake(pod) {
			r.warn("%s names the scheduler %.63q, so Inlay will not place its pods", p.field, pod.Spec.SchedulerName)
		}
		return nil
	}
	if err := cmp.Or(p.malformed, checkAmounts(pod), checkGroupKeys(pod.Annotations)); err != nil {
		return err
	}
	r.followQueue(pod)
	r.checked[p] = pod
	if copies, why := r.Nodes.Room(pod, 1); copies == 0 {
		r.warn("%s: no present node could hold this pod, even if idle: %s", p.field, why)
	}
	return r.checkQuota(p, pod)
}

// checkAmounts repeats rules of the API server, which a custom resource meets only when a pod is made of it.
func checkAmounts(pod *corev1.Pod) error {
	for row := range hami.Rows(pod) {
		c := hami.ContainerAt(pod, row)
		limits, requests := c.Resources.Limits, c.Resources.Requests
		for _, name := range slices.Concat(slices.Sorted(maps.Keys(limits)), slices.Sorted(maps.Keys(requests))) {
			limit, limited := limits[name]
			request, requested := requests[name]
			extended := strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
			var err error
			switch {
			case limit.Sign() < 0 || request.Sign() < 0:
				err = errors.New("is negative")
			case extended && requested && (!limited || request.Cmp(limit) != 0):
				err = errors.New("needs a limit that equals its request")
			case extended && limit.MilliValue()%1000 != 0:
				err = errors.New("must be a whole number")
			case limited && request.Cmp(limit) > 0:
				err = errors.New("has a request above its limit")
			}
			if err != nil {
				return fmt.Errorf("container %.63s: %.80s %w", c.Name, name, err)
			}
		}
	}
	return nil
}

func (r *review) checkQuota(p *part, pod *corev1.Pod) error {
	path, err := r.pathOf(pod)
	if err != nil {
		return err
	}
	demand := podspec.Demand(r.Rules.Vendors, pod, r.Gates)
	one, err := r.excess(path, pod, demand)
	switch {
	case err != nil:
		return err
	// A Ray cluster runs without a group of workers of which none is wanted yet.
	case one != "" && p.workers != nil && p.pods == 0:
		r.warn("%s: one pod %s, so none of these workers can run", p.field, one)
	case one != "":
		return fmt.Errorf("one pod %s, so it could never run; ask for less, or name another quota in label %s", one, quotaLabel)
	case p.pods > 1:
		if all := firstExcess(path, pod, times(demand, p.pods)); all != "" {
			r.warn("%s: a set of %d pods %s, so not all can run at once", p.field, p.pods, all)
		}
	}
	return nil
}
