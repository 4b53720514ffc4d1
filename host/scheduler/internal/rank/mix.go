package rank

import (
	"cmp"
	"maps"
	"slices"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	// A new mix empties a plugin's cache, so each is sent after half as many pods again as came before it. The
	// interval is capped so that a changing workload is still followed.
	longestInterval = 4096
	// Counts are halved on reaching this total, so that old pods fade.
	memoryPods = 4 * longestInterval
	// mixShapes are sent at most; twice as many are tracked.
	mixShapes = 1024
)

// A histogram counts the shapes of the pods that have arrived.
type histogram struct {
	shapes              map[string]*abi.Shape
	total, seen, sentAt int
}

func (h *histogram) add(pod *ledger.Pod) {
	shape := pod.Shape()
	shape.Priority = 0
	for i, request := range shape.Requests {
		if len(request.UseIds)+len(request.AvoidIds) > 0 {
			shape.Requests[i] = request.CloneVT()
			shape.Requests[i].UseIds, shape.Requests[i].AvoidIds = nil, nil
		}
	}
	key := key(shape)
	if h.shapes[key] == nil {
		if len(h.shapes) >= 2*mixShapes {
			for _, rare := range h.sorted()[mixShapes:] {
				h.total -= int(h.shapes[rare].Count)
				delete(h.shapes, rare)
			}
		}
		h.shapes[key] = &abi.Shape{Pod: shape}
	}
	h.shapes[key].Count++
	h.seen++
	if h.total++; h.total >= memoryPods {
		h.total = 0
		for key, shape := range h.shapes {
			if shape.Count /= 2; shape.Count == 0 {
				delete(h.shapes, key)
			}
			h.total += int(shape.Count)
		}
	}
}

func (h *histogram) sorted() []string {
	return slices.SortedFunc(maps.Keys(h.shapes), func(a, b string) int {
		return cmp.Or(cmp.Compare(h.shapes[b].Count, h.shapes[a].Count), cmp.Compare(a, b))
	})
}

// due returns the mix if it is time to send it, or nil.
func (h *histogram) due() *abi.Mix {
	if h.seen-h.sentAt < max(1, min(h.sentAt/2, longestInterval)) {
		return nil
	}
	h.sentAt = h.seen
	keys := h.sorted()
	mix := &abi.Mix{}
	for _, key := range keys[:min(len(keys), mixShapes)] {
		mix.Shapes = append(mix.Shapes, &abi.Shape{Pod: h.shapes[key].Pod, Count: h.shapes[key].Count})
	}
	return mix
}
