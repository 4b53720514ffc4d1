// Package indexheap is container/heap for items that can be moved or taken out wherever they are.
package indexheap

import "container/heap"

// A Position is where an item is in its heap. The zero value is in none.
type Position int

// An Item is in at most one heap.
type Item[T any] interface {
	Before(other T) bool
	Position() *Position
}

// A Heap has its first item at hand. The zero value is empty.
type Heap[T Item[T]] struct{ items items[T] }

// First returns the zero value if the heap is empty.
func (h *Heap[T]) First() (first T) {
	if len(h.items) > 0 {
		first = h.items[0]
	}
	return first
}

// Put adds an item, or moves one whose order has changed.
func (h *Heap[T]) Put(item T) {
	if at := *item.Position(); at > 0 {
		heap.Fix(&h.items, int(at)-1)
	} else {
		heap.Push(&h.items, item)
	}
}

// Remove does nothing for an item that is not there.
func (h *Heap[T]) Remove(item T) {
	if at := *item.Position(); at > 0 {
		heap.Remove(&h.items, int(at)-1)
	}
}

type items[T Item[T]] []T

func (s items[T]) Len() int           { return len(s) }
func (s items[T]) Less(i, j int) bool { return s[i].Before(s[j]) }

func (s items[T]) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	*s[i].Position(), *s[j].Position() = Position(i+1), Position(j+1)
}

func (s *items[T]) Push(item any) {
	*s = append(*s, item.(T))
	*item.(T).Position() = Position(len(*s))
}

func (s *items[T]) Pop() any {
	last := len(*s) - 1
	item := (*s)[last]
	clear((*s)[last:])
	*s, *item.Position() = (*s)[:last], 0
	return item
}
