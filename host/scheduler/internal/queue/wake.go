package queue

import (
	"maps"
	"slices"
)

// everything has every class that was refused.
const everything Topic = ""

func (q *Queue[R]) subscribe(c *class[R], topic Topic) {
	if q.topics[topic] == nil {
		q.topics[topic] = map[*class[R]]struct{}{}
	}
	q.topics[topic][c] = struct{}{}
}

func (q *Queue[R]) unsubscribe(c *class[R]) {
	for _, topic := range c.Topics {
		delete(q.topics[topic], c)
		if len(q.topics[topic]) == 0 {
			delete(q.topics, topic)
		}
	}
	if c.Cost > 0 {
		q.costly--
	}
}

// Awaits reports whether any workload waits for such a change.
func (q *Queue[R]) Awaits(topic Topic) bool { return len(q.topics[topic]) > 0 }

// Notify has the classes tried again that wait for a topic, and whose refusal is outdated. With nil, all are.
func (q *Queue[R]) Notify(topic Topic, outdated func(R) bool) {
	for c := range q.topics[topic] {
		if !c.due && (outdated == nil || outdated(c.Refusal)) {
			c.due = true
			q.schedule(c)
		}
	}
}

// NotifyBatch is Notify for a test that is cheaper for many refusals at once.
func (q *Queue[R]) NotifyBatch(topic Topic, outdated func([]R) []bool) {
	classes := slices.DeleteFunc(slices.Collect(maps.Keys(q.topics[topic])), func(c *class[R]) bool { return c.due })
	refusals := make([]R, len(classes))
	for i, c := range classes {
		refusals[i] = c.Refusal
	}
	for i, due := range outdated(refusals) {
		if due {
			classes[i].due = true
			q.schedule(classes[i])
		}
	}
}

// NotifyAll has every refused workload tried again.
func (q *Queue[R]) NotifyAll() { q.Notify(everything, nil) }

// Changed notes a change of any kind.
func (q *Queue[R]) Changed() {
	q.changes++
	q.Notify(anyChange, nil)
}

// NodeFreed notes that a node may take a pod that it would not have taken before.
func (q *Queue[R]) NodeFreed(node string) {
	if q.Awaits(Room) && (len(q.freed) == 0 || q.freed[len(q.freed)-1] != node) {
		q.freed = append(q.freed, node)
	}
	q.Changed()
}

func (q *Queue[R]) showFreed() {
	// An attempt costs less than going through more nodes.
	const mostNodes = 64
	if len(q.freed) == 0 {
		return
	}
	for c := range q.topics[Room] {
		if c.due {
			continue
		}
		first := slices.IndexFunc(q.freed, c.helps)
		if first < 0 {
			continue
		}
		if c.due = len(c.freed)+len(q.freed)-first > mostNodes; !c.due {
			c.freed = append(c.freed, q.freed[first:]...)
		}
		q.schedule(c)
	}
	q.freed = nil
}

// Empty reports whether no workload is queued.
func (q *Queue[R]) Empty() bool { return q.pods == 0 }

// Ready reports whether some workload is in line for an attempt.
func (q *Queue[R]) Ready() bool { return q.ready.First() != nil }

// Counts returns how many pods are in line, how many are held back for a time, and how many wait for a change.
func (q *Queue[R]) Counts() (ready, heldBack, refused int) {
	for c := range q.topics[everything] {
		switch {
		case c.position > 0:
		case c.due || len(c.freed) > 0:
			heldBack += len(c.members) * c.members[0].pods
		default:
			refused += len(c.members) * c.members[0].pods
		}
	}
	return q.pods - heldBack - refused, heldBack, refused
}
