package rank

import (
	"maps"
	"slices"
)

// cacheBytes bounds one plugin's cached answers.
const cacheBytes = 64 << 20

// An answer is a plugin's verdict on one view.
type answer struct {
	// stamp is the slot's at the time; 0 is never current.
	stamp uint32
	// reason is a position in the scorer's reasons; 0 accepts the node.
	reason uint32
	score  float32
}

const answerBytes = 12

// A cache holds answers by pod shape and slot. When its newer half is full, the shapes that were not used while
// it filled are dropped.
type cache struct {
	newer, older map[string][]answer
	bytes        int
	// dropped is memory to use again. If no two pods are alike, it is most of what the scheduler would allocate.
	dropped [][]answer
}

// get returns a shape's answers, with room for that many slots, to be updated in place.
func (c *cache) get(shape string, slots int) []answer {
	answers, recent := c.newer[shape]
	if recent && len(answers) >= slots {
		return answers
	}
	if !recent {
		answers = c.older[shape]
		delete(c.older, shape)
		if last := len(c.dropped) - 1; answers == nil && last >= 0 {
			answers, c.dropped[last], c.dropped = c.dropped[last][:0], nil, c.dropped[:last]
		}
		const overhead = 64
		c.bytes += overhead + len(shape) + answerBytes*cap(answers)
	}
	before := cap(answers)
	answers = append(answers, make([]answer, max(0, slots-len(answers)))...)
	c.bytes += answerBytes * (cap(answers) - before)
	if c.newer == nil {
		c.newer = map[string][]answer{}
	}
	c.newer[shape] = answers
	if c.bytes > cacheBytes/2 {
		*c = cache{older: c.newer, dropped: slices.Collect(maps.Values(c.older))}
	}
	return answers
}
