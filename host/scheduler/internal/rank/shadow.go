package rank

import (
	"fmt"
	"math"
	"slices"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/shadow"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// An understudy is a plugin on trial. Only the trial's goroutine uses its scorer.
type understudy struct {
	*scorer
	trial *shadow.Trial
	mix   *abi.Mix
}

// Shadow puts each decision to a candidate too, as if it had been seated.
func (r *Ranker) Shadow(member Member, trial *shadow.Trial) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shadows = append(r.shadows, &understudy{scorer: newScorer(member, r.now), trial: trial})
}

// A decision is all that an understudy needs of one ranking.
type decision struct {
	q     *Query
	nodes []*ledger.Node
	// totals are the real ones, and others those without the plugin that the understudy would replace.
	totals, others []float64
	mix            *abi.Mix
	removed        []uint64
	added          []*ledger.PlacedPod
	node           string
	cards          []uint32
}

// Decided tells the plugins on trial where the pod goes, or "" for nowhere, before the ledger knows.
func (k Ranking) Decided(node string, cards []uint32) {
	r := k.r
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range r.shadows {
		if !u.places(k.q.Pod) {
			continue
		}
		u.trial.Offer(k.q.Pod.Object(), func(whole bool) shadow.Question {
			d := &decision{
				q: NewQuery(k.q.Pod, k.q.budgets), nodes: slices.Clone(r.nodes), mix: r.mix, node: node, cards: cards,
				totals: k.totals(k.parts),
				others: k.totals(slices.DeleteFunc(slices.Clone(k.parts), func(p part) bool { return u.replaces(p.scorer) })),
			}
			if u.Feed != nil {
				d.removed, d.added = u.Feed.Take(whole)
			}
			return func() (shadow.Outcome, error) { return u.compare(d) }
		})
	}
}

func (u *understudy) compare(d *decision) (outcome shadow.Outcome, err error) {
	// A paused question fails without a fault, but the trial will tell all afresh either way.
	defer func() {
		if err != nil {
			u.Close()
		}
	}()
	if d.mix != u.mix {
		u.mix = d.mix
		u.SetMix(d.mix)
	}
	u.Pods = func(bool) *abi.PodChanges { return u.describe(d.removed, d.added) }
	err = u.Prepare()
	if u.Pods = nil; err != nil {
		return outcome, err
	}
	// Where something other than the plugins settled the matter, nobody knows what they would have changed.
	if i := d.best(d.totals); i < 0 && d.node != "" || i >= 0 && d.nodes[i].Object.Name != d.node {
		return outcome, nil
	}
	u.catchUp(d.nodes)
	question := u.question(d.q.Pod, d.q.budgets)
	if err := u.rank(question, d.nodes, d.q.ids); err != nil {
		return outcome, err
	}
	for i, total := range d.others {
		d.others[i] = u.add(total, i)
	}
	outcome = shadow.Outcome{Decided: place(d.node, nil), Would: place("", nil)}
	i := d.best(d.others)
	if i < 0 {
		return outcome, nil
	}
	if outcome.Would = place(d.nodes[i].Object.Name, nil); outcome.Would != outcome.Decided || !u.IsDevice() || len(d.cards) == 0 {
		return outcome, nil
	}
	assignment, err := u.assign(d.q, question, d.nodes[i], i)
	return shadow.Outcome{Decided: place(d.node, d.cards), Would: place(d.node, assignment.Positions)}, err
}

func place(node string, cards []uint32) string {
	switch {
	case node == "":
		return "no node"
	case len(cards) == 0:
		return "node " + node
	}
	return fmt.Sprintf("node %s, cards %v", node, cards)
}

// best returns the position of the top node among those that pass the filters which need only the pod and the node.
func (d *decision) best(totals []float64) int {
	pod := d.q.Pod
	admits := ledger.Admits(pod.Object())
	best, top := -1, math.Inf(-1)
	for i, node := range d.nodes {
		if totals[i] <= top || !node.MayFit(pod) {
			continue
		}
		if matches, tolerated := admits(node.Object); matches && tolerated {
			best, top = i, totals[i]
		}
	}
	return best
}

// HasShadows reports whether Decided has anybody to tell.
func (r *Ranker) HasShadows() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.shadows) > 0
}
