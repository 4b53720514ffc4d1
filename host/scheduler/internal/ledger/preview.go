package ledger

// Preview shows a pod on a node to the feeds until undo is called. Nothing else in the ledger changes.
func (l *Ledger) Preview(pod *Pod, node string, cost Cost) (undo func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.feeds) == 0 {
		return func() {}
	}
	l.lastID++
	h := &PlacedPod{ID: l.lastID, Pod: pod, Node: node, Cost: cost}
	l.feedAdded(h)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.feedRemoved(h)
	}
}

// MayFitEmpty is MayFit for the node without any pods.
func (n *Node) MayFitEmpty(pod *Pod) bool {
	return pod.CPUMilli <= n.CPUMilli && pod.MemoryBytes <= n.MemoryBytes && n.mayServe(pod, n.hardware.cards)
}
