package rank

import (
	"encoding/binary"
	"slices"
)

// cohorts groups the nodes that look alike to every plugin. They tie for any pod, so ranking costs as much as there
// are cohorts, however many nodes those have.
type cohorts struct {
	list  []cohort
	byKey map[string]int32
	// of is by node position.
	of     []int32
	buffer []byte
}

type cohort struct {
	key string
	// members holds positions in rising order, and first is the least of them.
	members []int32
	first   int32
	// discouraged is set if they may have PreferNoSchedule taints.
	discouraged bool
}

// regroup is for when the nodes' order or the plugins have changed.
func (r *Ranker) regroup() {
	r.cohorts = cohorts{byKey: map[string]int32{}, of: make([]int32, len(r.nodes))}
	r.everyNode = r.everyNode[:0]
	for i := range r.nodes {
		r.join(i)
	}
}

func (r *Ranker) join(i int) {
	c := &r.cohorts
	c.buffer = c.buffer[:0]
	for _, s := range r.scorers {
		c.buffer = binary.LittleEndian.AppendUint32(c.buffer, s.slotOf[i])
	}
	taints := discouraging(r.nodes[i])
	for _, taint := range taints {
		for _, text := range []string{taint.Key, taint.Value} {
			c.buffer = append(binary.AppendUvarint(c.buffer, uint64(len(text))), text...)
		}
	}
	at, known := c.byKey[string(c.buffer)]
	if !known {
		at, c.list = int32(len(c.list)), append(c.list, cohort{key: string(c.buffer), discouraged: len(taints) > 0})
		c.byKey[c.list[at].key] = at
	}
	joined := &c.list[at]
	place, _ := slices.BinarySearch(joined.members, int32(i))
	joined.members = slices.Insert(joined.members, place, int32(i))
	joined.first, c.of[i] = joined.members[0], at
}

func (c *cohorts) leave(i int) {
	at := c.of[i]
	if left := &c.list[at]; len(left.members) > 1 {
		// Ties go to the first node, so that is the one that usually leaves.
		if place, _ := slices.BinarySearch(left.members, int32(i)); place == 0 {
			left.members = left.members[1:]
		} else {
			left.members = slices.Delete(left.members, place, place+1)
		}
		left.first = left.members[0]
		return
	}
	delete(c.byKey, c.list[at].key)
	last := len(c.list) - 1
	if moved := c.list[last]; int(at) != last {
		c.list[at], c.byKey[moved.key] = moved, at
		for _, member := range moved.members {
			c.of[member] = at
		}
	}
	c.list = slices.Delete(c.list, last, last+1)
}

// singly returns a cohort for each node, for when nodes that look alike may get different answers.
func (r *Ranker) singly() []cohort {
	for i := int32(len(r.everyNode)); int(i) < len(r.nodes); i++ {
		r.everyNode = append(r.everyNode, cohort{members: []int32{i}, first: i, discouraged: true})
	}
	return r.everyNode
}
