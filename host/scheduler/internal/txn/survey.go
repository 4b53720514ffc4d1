package txn

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// surveyLife bounds for how long a change that is not to a node's pods, such as to a disruption budget, can go unseen.
const surveyLife = time.Second

// A survey is what a search for victims has found out about each node. A run of equal preemptors shares one, so that each looks
// only at the nodes that have changed. It decides the order in which nodes are tried, and never who may be a victim.
type survey map[*ledger.Node]*finding

type finding struct {
	// least is the key of the node's least important victim, if it is promising.
	least     [2]int64
	promising bool
	// estimate is the unverified option there, once estimated is set.
	estimate  *option
	estimated bool
}

// surveyFor returns nil unless the workload is one pod that preempts, and that its quota would let go anywhere.
func (t *Txn) surveyFor(rules *Rules) survey {
	if rules.Purpose != abi.Purpose_PURPOSE_PREEMPT || t.IsGroup || len(t.Members) > 1 || t.Admission.Limits() {
		return nil
	}
	if t.surveys == nil || t.Clock.Since(t.surveyed) >= surveyLife {
		t.surveys, t.surveyed = map[string]survey{}, t.Clock.Now()
	}
	m := t.Members[0]
	key := fmt.Sprintf("%q%q%t%d%q%s", m.Object().Namespace, t.Quota, t.Critical, t.Fills, m.RequestsKey(), t.Framework.Fingerprint(m.Object(), true))
	if t.surveys[key] == nil {
		t.surveys[key] = survey{}
	}
	return t.surveys[key]
}

// promising returns the nodes that have a victim and could hold a member, by their least important victim.
func (h *hunt) promising(m *Member, among sets.Set[string]) []string {
	type entry struct {
		least [2]int64
		name  string
	}
	var entries []entry
	admits := h.Framework.Admits(m.Object())
	for _, node := range h.each(among) {
		kept, _ := h.Reservations.On(node.Object.Name, h.Owner)
		// Room is kept, and victims are chosen, without a change to the node.
		if len(kept) > 0 {
			delete(h.survey, node)
		}
		found := h.survey[node]
		if found == nil {
			found = &finding{}
			if node.MayFitEmpty(m.Pod) && (len(kept) == 0 || node.With(kept).MayFit(m.Pod)) && admits(node.Object) {
				found.least, found.promising = h.leastOn(node)
			}
			if len(kept) == 0 && h.survey != nil {
				h.survey[node] = found
			}
		}
		if found.promising {
			entries = append(entries, entry{found.least, node.Object.Name})
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.least[0], b.least[0]), cmp.Compare(a.least[1], b.least[1]))
	})
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.name
	}
	return names
}

func (h *hunt) leastOn(node *ledger.Node) (least [2]int64, found bool) {
	for _, held := range node.Pods {
		pod := h.mayGo(held)
		if pod == nil {
			continue
		}
		key := [2]int64{h.Rank(pod), -started(pod)}
		if h.Evictor.Leaving(pod) {
			key[0] = math.MinInt64
		}
		if !found || slices.Compare(key[:], least[:]) < 0 {
			least, found = key, true
		}
	}
	return least, found
}

// estimate returns a member's unverified option on a node, or nil.
func (h *hunt) estimate(m *Member, node string) *option {
	found := h.survey[h.node(node)]
	if found == nil {
		return h.cheapest(m, node, false)
	}
	if !found.estimated {
		found.estimate, found.estimated = h.cheapest(m, node, false), true
	}
	return found.estimate
}
