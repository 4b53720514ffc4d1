package main

import "container/heap"

// A line is a heap from which any item can be taken. Each item holds its own position, plus one, or 0 outside the line.
type line[T any] struct {
	items    []*T
	before   func(a, b *T) bool
	position func(*T) *int32
}

// first returns nil if the line is empty.
func (l *line[T]) first() *T {
	if len(l.items) == 0 {
		return nil
	}
	return l.items[0]
}

// put adds an item, or moves one whose order has changed.
func (l *line[T]) put(item *T) {
	if at := *l.position(item); at > 0 {
		heap.Fix(l, int(at-1))
	} else {
		heap.Push(l, item)
	}
}

func (l *line[T]) remove(item *T) {
	if at := *l.position(item); at > 0 {
		heap.Remove(l, int(at-1))
	}
}

func (l *line[T]) Len() int           { return len(l.items) }
func (l *line[T]) Less(i, j int) bool { return l.before(l.items[i], l.items[j]) }

func (l *line[T]) Swap(i, j int) {
	l.items[i], l.items[j] = l.items[j], l.items[i]
	*l.position(l.items[i]), *l.position(l.items[j]) = int32(i+1), int32(j+1)
}

func (l *line[T]) Push(item any) {
	l.items = append(l.items, item.(*T))
	*l.position(item.(*T)) = int32(len(l.items))
}

func (l *line[T]) Pop() any {
	last := len(l.items) - 1
	item := l.items[last]
	l.items[last] = nil
	l.items, *l.position(item) = l.items[:last], 0
	return item
}
