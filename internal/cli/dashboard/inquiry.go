package dashboard

import (
	"reflect"
	"sync"
	"time"
)

const (
	// patience is how long an answer may take before the page says that none comes.
	patience = 5 * time.Second
	// forgetAfter keeps a page that has been hidden from showing an old answer as the present one.
	forgetAfter = time.Minute
)

// An inquiry is a question that no watch can answer. It is put again and again while a page is open, but never twice at once.
type inquiry[T any] struct {
	mu      sync.Mutex
	last    answer[T]
	running bool
	// since is when the running question was put, or else when the next is due.
	since time.Time
}

// An answer that is overdue, or has an error, has no value.
type answer[T any] struct {
	value   T
	err     error
	overdue bool
}

// renew puts the question if it is due. The function that asks also says how long to wait before the next.
func (q *inquiry[T]) renew(d *Dashboard, ask func() (value T, pause time.Duration, err error)) {
	set := func(a answer[T]) {
		if !reflect.DeepEqual(a, q.last) {
			q.last = a
			d.changes.Add(1)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	now := d.Now()
	switch late := now.Sub(q.since); {
	case q.running && late > patience:
		set(answer[T]{overdue: true})
		return
	case q.running || late < 0:
		return
	case late > forgetAfter:
		set(answer[T]{})
	}
	q.running, q.since = true, now
	go func() {
		value, pause, err := ask()
		q.mu.Lock()
		defer q.mu.Unlock()
		q.running, q.since = false, d.Now().Add(pause)
		if err != nil {
			set(answer[T]{err: err})
		} else {
			set(answer[T]{value: value})
		}
	}()
}

func (q *inquiry[T]) read() answer[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.last
}
