package gang

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/internal/podgroup"
)

// settleTime is how long a group's pods must have stopped coming or going before its numbers are believed.
const settleTime = time.Second

// A census is what a group's numbers mean for one of its pods.
type census struct {
	terms
	at time.Time
	// anchors are nodes that members are on.
	anchors []string
	// With a verdict there is nothing to try, and with alone the pod needs no others.
	verdict *verdict
	alone   bool
	// need is how many of the waiting members must be placed at once.
	need int
}

func (s *Groups) census(g *group, pod *corev1.Pod, now time.Time) (c census) {
	var err error
	if c.terms, err = s.termsOf(g.key, pod); err != nil {
		return census{verdict: plainly("group %s: %v", g.key, err)}
	}
	if c.topology != "" {
		const enough = 8
		for _, m := range g.placed {
			if c.anchors = append(c.anchors, m.node); len(c.anchors) == enough {
				break
			}
		}
	}
	placed := len(g.placed)
	if placed < c.size && placed+len(g.waiting) >= c.size {
		// Members that disagree get the strictest terms.
		for _, m := range g.waiting {
			if m.pod.Annotations[podgroup.MinKey] == pod.Annotations[podgroup.MinKey] && c.topology != "" {
				continue
			}
			if t, err := s.termsOf(g.key, m.pod); err == nil {
				c.size, c.topology = max(c.size, t.size), cmp.Or(c.topology, t.topology)
			}
		}
	}
	if 0 < placed && placed < c.size && g.torn.IsZero() && len(g.skipped()) > 0 {
		g.torn = now
	}
	c.at, c.need = now, c.size-placed
	switch settled := g.shrunk.Add(settleTime); {
	case c.need <= 0 || g.placed[pod.UID] != nil:
		c.alone = true
	case placed > 0 && now.Before(settled):
		// This may be the first replacement in a group that is being evicted.
		c.verdict = plainly("group %s is losing members", g.key)
		c.verdict.retryAt = settled
	case placed > 0 && g.torn.IsZero():
		c.alone = true
	case len(g.waiting) == 0 || len(g.waiting)+g.finished < c.need:
		c.verdict = plainly("group %s waits until it has %d pods", g.key, c.size)
		c.verdict.short = true
	}
	c.need = min(c.need, len(g.waiting))
	return c
}

// skipped returns the waiting members that a launch was to bind along with those that it did.
func (g *group) skipped() sets.Set[types.UID] {
	skipped := sets.New[types.UID]()
	for _, m := range g.placed {
		if next, known := strings.CutPrefix(m.pod.Annotations[podgroup.NextKey], podgroup.NextVersion); known && g.waiting[types.UID(next)] != nil {
			skipped.Insert(types.UID(next))
		}
	}
	return skipped
}

// lineUp returns the waiting members in the order in which they count towards the minimum.
func (g *group) lineUp() []*corev1.Pod {
	members, skipped := slices.SortedFunc(maps.Values(g.waiting), older), g.skipped()
	rank := func(m *member) int {
		// Ray's workers are of no use without their head.
		if skipped.Has(m.pod.UID) || m.pod.Labels["ray.io/node-type"] == "head" {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(members, func(a, b *member) int { return rank(a) - rank(b) })
	return podsOf(members)
}

// A verdict is why a group waits.
type verdict struct {
	text string
	// kind is equal for verdicts that are not worth telling all members again.
	kind string
	// planned is set if room could change it, short if members are missing, and overLimit if no new node would help.
	planned, short, overLimit bool
	// plugins are upstream's that had a part in it.
	plugins sets.Set[string]
	retryAt time.Time
}

func plainly(format string, args ...any) *verdict {
	text := fmt.Sprintf(format, args...)
	return &verdict{text: text, kind: text}
}

func (v *verdict) retryBy(at time.Time) {
	if !at.IsZero() && (v.retryAt.IsZero() || at.Before(v.retryAt)) {
		v.retryAt = at
	}
}
