package ledger

import (
	"cmp"
	"maps"
	"slices"
)

// A Feed collects the placed pods that come and go. One that does both between two calls of Take leaves no trace.
type Feed struct {
	ledger  *Ledger
	added   map[uint64]*PlacedPod
	removed []uint64
}

// Subscribe returns a feed, which must be closed.
func (l *Ledger) Subscribe() *Feed {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := &Feed{ledger: l, added: map[uint64]*PlacedPod{}}
	l.feeds = append(l.feeds, f)
	return f
}

// Close ends the collecting.
func (f *Feed) Close() {
	f.ledger.mu.Lock()
	defer f.ledger.mu.Unlock()
	f.ledger.feeds = slices.DeleteFunc(f.ledger.feeds, func(other *Feed) bool { return other == f })
}

// Take returns the changes since it was last called, or else every placed pod, oldest first.
func (f *Feed) Take(all bool) (removed []uint64, added []*PlacedPod) {
	f.ledger.mu.Lock()
	if all {
		for _, entry := range f.ledger.pods {
			added = append(added, entry.PlacedPod)
		}
	} else {
		removed, added = f.removed, slices.Collect(maps.Values(f.added))
	}
	if f.removed = nil; len(f.added) > 0 {
		f.added = map[uint64]*PlacedPod{}
	}
	f.ledger.mu.Unlock()
	slices.SortFunc(added, func(a, b *PlacedPod) int { return cmp.Compare(a.ID, b.ID) })
	return removed, added
}

// hold gives an entry its PlacedPod, and counts that.
func (l *Ledger) hold(entry *podEntry, pod *Pod, node string) {
	l.lastID++
	entry.PlacedPod = &PlacedPod{ID: l.lastID, Pod: pod, Node: node, Cost: pod.cost(l.nodes[node].hardware)}
	entry.Cost.Amounts = l.share(entry.Cost.Amounts)
	l.account(entry.PlacedPod, +1)
	l.feedAdded(entry.PlacedPod)
}

func (l *Ledger) feedAdded(h *PlacedPod) {
	for _, f := range l.feeds {
		f.added[h.ID] = h
	}
}

func (l *Ledger) unhold(h *PlacedPod) {
	l.account(h, -1)
	l.feedRemoved(h)
}

func (l *Ledger) feedRemoved(h *PlacedPod) {
	for _, f := range l.feeds {
		if f.added[h.ID] == nil {
			f.removed = append(f.removed, h.ID)
		}
		delete(f.added, h.ID)
	}
}
