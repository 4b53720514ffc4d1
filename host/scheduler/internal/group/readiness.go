package group

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// SettleTime is how long a group's pods must have stopped coming or going before its numbers are believed.
const SettleTime = time.Second

// Readiness is what the numbers of a group that is not whole mean for its waiting members.
type Readiness struct {
	// Needed are to be placed at once. If there are none, Reason says why.
	Needed []*corev1.Pod
	Reason string
	// Settles, unless zero, is when to look again. Short is set if members that have succeeded would count then.
	Settles time.Time
	Short   bool
}

// Readiness is for a group with waiting members.
func (g *Group) Readiness(now time.Time) Readiness {
	need, settled := max(g.Size()-len(g.placed), 0), g.shrunk.Add(SettleTime)
	switch {
	case g.problem != nil:
		return Readiness{Reason: fmt.Sprintf("group %s: %v", g, g.problem)}
	case len(g.placed) > 0 && now.Before(settled):
		// This may be the first new pod of a group that is being deleted.
		return Readiness{Reason: fmt.Sprintf("group %s is losing members", g), Settles: settled}
	case len(g.waiting)+g.finished < need && (len(g.placed) == 0 || len(g.skipped()) > 0):
		return Readiness{Reason: fmt.Sprintf("group %s waits until it has %d pods", g, g.Size()), Settles: g.arrived.Add(SettleTime), Short: true}
	case len(g.placed) == 0 && g.finished == 0:
		if lacking := g.lacking(g.waiting); len(lacking) > 0 {
			role := slices.Min(slices.Collect(maps.Keys(lacking)))
			reason := fmt.Sprintf("group %s waits until it has %d pods of %.80q", g, g.roles[role], role)
			return Readiness{Reason: reason, Settles: g.arrived.Add(SettleTime), Short: true}
		}
	}
	return Readiness{Needed: g.Waiting()[:min(need, len(g.waiting))]}
}

// skipped returns the waiting members that a start was to bind along with those that it did.
func (g *Group) skipped() sets.Set[types.UID] {
	skipped := sets.New[types.UID]()
	for _, m := range g.placed {
		if next, known := strings.CutPrefix(m.pod.Annotations[podgroup.NextKey], podgroup.NextVersion); known && g.waiting[types.UID(next)] != nil {
			skipped.Insert(types.UID(next))
		}
	}
	return skipped
}

// lacking returns by how many some members fall short of each role's minimum.
func (g *Group) lacking(members map[types.UID]*member) map[string]int {
	if len(g.roles) == 0 {
		return nil
	}
	lacking := maps.Clone(g.roles)
	for _, m := range members {
		lacking[m.role]--
	}
	maps.DeleteFunc(lacking, func(_ string, count int) bool { return count <= 0 })
	return lacking
}

// Waiting returns the members without a node, in the order in which they count towards the minimum.
func (g *Group) Waiting() []*corev1.Pod {
	var first, rest []*member
	skipped, lacking := g.skipped(), g.lacking(g.placed)
	for _, m := range g.members(g.waiting) {
		switch {
		case lacking[m.role] > 0:
			lacking[m.role]--
			fallthrough
		case skipped.Has(m.pod.UID) || podgroup.Leads(m.pod):
			first = append(first, m)
		default:
			rest = append(rest, m)
		}
	}
	return podsOf(append(first, rest...))
}
