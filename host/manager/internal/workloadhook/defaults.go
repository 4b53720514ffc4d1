package workloadhook

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func (c *Checker) reserves(w *workload) bool {
	return slices.ContainsFunc(w.parts, c.hasCards)
}

func (c *Checker) hasCards(p *part) bool { return c.Rules.Vendors.Reserves(p.Pod) || p.claimed.Any() }

// wants reports whether a workload is managed, or is about to be.
func (c *Checker) wants(w *workload) bool {
	return w.managed() || w.asksForGroup() || c.Enforce && c.reserves(w)
}

// setDefaults has no old workload when one is created.
func (c *Checker) setDefaults(w, old *workload, user string) {
	if !c.wants(w) || w.DeletionTimestamp != nil || old != nil && old.frozen || len(w.parts) > mostParts {
		return
	}
	// A changed template restarts pods, so an update that changes none by itself is given no cause to.
	parts, related := w.parts, old == nil || c.restore(w, old)
	if !related {
		if !old.managed() {
			return
		}
		parts = slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return old.counterpart(p) != nil })
	}
	w.identify(old, user)
	for _, p := range parts {
		for _, key := range identityLabels {
			w.label(p, key, w.Labels[key])
		}
		w.label(p, quotaLabel, w.quotaOf(p, old))
		if old == nil || !old.schedulerFrozen {
			c.Rules.Take(p.Pod)
		}
	}
	if related {
		c.setGroup(w, old)
	}
}

// restore puts back the defaults that an update has dropped, as "kubectl replace" does, and any apply to a list in
// a custom resource. It reports whether the update then changes a template or what the defaults come from.
func (c *Checker) restore(w, old *workload) (related bool) {
	related = w.managed() && !old.managed() || w.quota() != old.quota()
	for _, p := range w.parts {
		was := old.counterpart(p)
		if was == nil {
			related = related || !old.managed()
			continue
		}
		if old.managed() {
			keys := identityLabels
			if was.Pod.Labels[quotaLabel] == old.quota() {
				keys = append(slices.Clone(keys), quotaLabel)
			}
			for _, key := range keys {
				w.label(p, key, cmp.Or(p.Pod.Labels[key], was.Pod.Labels[key]))
			}
			w.restoreGroup(p, was, old)
			if was.Pod.Spec.SchedulerName == c.Rules.Scheduler {
				c.Rules.Take(p.Pod)
			}
		}
		related = related || !p.Equal(was.Template)
	}
	return related || old.managed() && c.regroups(w, old) || w.groupMarksDiffer(old)
}

// identify labels the workload itself. What an earlier request wrote stays, so that its user is who made it.
func (w *workload) identify(old *workload, user string) {
	for key, value := range map[string]string{
		managedLabel: "true", typeLabel: w.kind.kaiwoType,
		userLabel: userValue(user), nameLabel: labelValue(cmp.Or(w.Name, w.GenerateName)),
		runLabel: w.Labels[runLabel],
	} {
		if old.managed() {
			value = cmp.Or(old.Labels[key], value)
		}
		metav1.SetMetaDataLabel(&w.ObjectMeta, key, value)
	}
}

// label sets a label of a template, or removes it for "".
func (w *workload) label(p *part, key, value string) {
	switch {
	case w.selects(key) || p.Pod.Labels[key] == value:
	case value == "":
		delete(p.Pod.Labels, key)
	default:
		metav1.SetMetaDataLabel(&p.Pod.ObjectMeta, key, value)
	}
}

var (
	foreignCharacters = regexp.MustCompile(`[^a-z0-9.-]+`)
	separators        = regexp.MustCompile(`[.-]{2,}`)
)

// userValue is Kaiwo's spelling of a user's name.
func userValue(user string) string {
	value := strings.Trim(foreignCharacters.ReplaceAllString(strings.ToLower(user), "-"), ".-")
	return cmp.Or(labelValue(separators.ReplaceAllString(value, "-")), "unknown-user")
}

// labelValue shortens a name.
func labelValue(name string) string {
	return strings.TrimRight(name[:min(len(name), validation.LabelValueMaxLength)], ".-")
}
