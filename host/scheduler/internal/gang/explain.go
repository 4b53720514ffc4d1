package gang

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/explanation"
)

// Explain adds its group's part to the report of a pod that has been tried alone.
func (s *Groups) Explain(ctx context.Context, pod *corev1.Pod, report *explanation.Report) error {
	k, grouped := s.keyOf(pod)
	if !grouped {
		return nil
	}
	note := func(format string, args ...any) { report.Notes = append(report.Notes, fmt.Sprintf(format, args...)) }
	waits := func(format string, args ...any) {
		note(format, args...)
		report.State, report.Node, report.Decision = explanation.Waiting, "", nil
	}
	s.mu.Lock()
	g := s.groups[k]
	t, malformed := s.termsOf(k, pod)
	if malformed != nil || g == nil || g.waiting[pod.UID] == nil || g.launch != nil {
		s.mu.Unlock()
		if malformed != nil {
			waits("group %s: %v", k, malformed)
		} else {
			note("it is tried alone here, but is bound only with group %s of %d pods", k, t.size)
		}
		return nil
	}
	c, waiting, placed := s.census(g, pod, time.Now()), g.lineUp(), len(g.placed)
	s.mu.Unlock()
	switch {
	case c.alone:
		note("group %s runs, so this pod goes alone", k)
		if near := s.nearAnchors(c); near != nil && !near.Has(report.Node) && report.State == explanation.Fits {
			waits("it must stay within the group's %s, which node %s is outside", c.topology, report.Node)
		}
		return nil
	case c.verdict != nil:
		waits("%s; %d are bound and %d wait", c.verdict.text, placed, len(waiting))
		return nil
	}
	p, err := s.newPlanner(ctx, g, c, waiting[:c.need])
	if err != nil {
		return err
	}
	_, v, err := p.try(ctx, nil)
	if v != nil && p.held != nil {
		v.add(p.held.kind, p.held.note)
	}
	if v != nil {
		waits("%s", v.text)
	} else if err == nil {
		note("all %d pods of group %s fit", c.need, k)
	}
	return err
}
