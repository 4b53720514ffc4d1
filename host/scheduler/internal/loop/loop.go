// Package loop is the one goroutine that owns the scheduler's decisions. Whatever happens elsewhere, a watch's event or
// a write's outcome, is posted to it and applied between two attempts. So an attempt sees one consistent cluster, and
// a simulation that calls Step itself gets the same result every time.
package loop

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/utils/clock"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
	"github.com/inlay-scheduler/inlay/internal/notify"
)

// A Loop is safe for concurrent use, but for its timers, which may be used only on it.
type Loop struct {
	timer.Timers
	// inline is set if nothing is to run in the background.
	inline bool
	// lock is held during each step, and is granted in the order asked for.
	lock chan struct{}
	bell notify.Bell

	mu     sync.Mutex
	posted []func()
	// soon holds what GoSoon has yet to start.
	soon []func()
}

// New returns a loop on the wall clock, for Run.
func New() *Loop {
	return &Loop{Timers: timer.Timers{PassiveClock: clock.RealClock{}}, lock: make(chan struct{}, 1), bell: notify.New()}
}

// Virtual returns a loop that starts no goroutine, and whose caller moves the clock.
func Virtual(clock clock.PassiveClock) *Loop {
	l := New()
	l.PassiveClock, l.inline = clock, true
	return l
}

// Post has f called on the loop, after all that was posted before.
func (l *Loop) Post(f func()) {
	l.mu.Lock()
	l.posted = append(l.posted, f)
	l.mu.Unlock()
	l.Wake()
}

// Wake has the loop take another step.
func (l *Loop) Wake() { l.bell.Ring() }

// Go calls f in the background. It must post whatever it wants done on the loop.
func (l *Loop) Go(f func()) {
	if l.inline {
		f()
	} else {
		go f()
	}
}

// GoSoon is Go for when more will follow at once. It starts those of a few milliseconds together, because waking another
// thread for each takes a fifth of the loop's time.
func (l *Loop) GoSoon(f func()) {
	const gathering = 5 * time.Millisecond
	if l.inline {
		f()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.soon = append(l.soon, f); len(l.soon) > 1 {
		return
	}
	time.AfterFunc(gathering, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, f := range l.soon {
			go func() { growStack(0); f() }()
		}
		l.soon = nil
	})
}

// growStack makes a new goroutine's stack large enough for a request to the API server. Growing it deep in the client's calls
// would have to move all their frames.
//
//go:noinline
func growStack(at int) byte {
	var frame [10 << 10]byte
	return frame[at]
}

// Inline reports whether what Go starts runs on the loop, which can then apply nothing meanwhile.
func (l *Loop) Inline() bool { return l.inline }

// Sleep is for what Go has started, and returns early if ctx ends. It takes no virtual time.
func (l *Loop) Sleep(ctx context.Context, d time.Duration) {
	if l.inline {
		return
	}
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// Each calls f for 0 to n-1, at most limit at a time, and waits for all. It is for what Go has started.
func (l *Loop) Each(n, limit int, f func(i int)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range n {
		if l.inline || n == 1 {
			f(i)
		} else {
			group.Go(func() error { f(i); return nil })
		}
	}
	_ = group.Wait() // None returns an error.
}

// Lock stops the loop between two steps, unless ctx ends first. The caller may then use all that belongs to it.
func (l *Loop) Lock(ctx context.Context) error {
	select {
	case l.lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Unlock lets the loop go on.
func (l *Loop) Unlock() {
	<-l.lock
	l.Wake()
}

// Between calls f under Lock.
func (l *Loop) Between(ctx context.Context, f func()) error {
	if err := l.Lock(ctx); err != nil {
		return err
	}
	defer l.Unlock()
	f()
	return nil
}

// Step applies what has been posted and what is due, and then calls work, which reports whether it did anything. If
// nothing is left to do now, next is when the first timer is due, or zero.
func (l *Loop) Step(ctx context.Context, work func() bool) (busy bool, next time.Time) {
	if l.Lock(ctx) != nil {
		return false, next
	}
	defer func() { <-l.lock }()
	l.mu.Lock()
	posted := l.posted
	l.posted = nil
	l.mu.Unlock()
	for _, f := range posted {
		f()
	}
	l.Fire()
	busy = work()
	l.mu.Lock()
	defer l.mu.Unlock()
	return busy || len(l.posted) > 0, l.Next()
}

// Run takes steps until ctx ends.
func (l *Loop) Run(ctx context.Context, work func() bool) {
	for ctx.Err() == nil {
		busy, next := l.Step(ctx, work)
		if busy {
			continue
		}
		var due <-chan time.Time
		if !next.IsZero() {
			due = time.After(time.Until(next))
		}
		select {
		case <-ctx.Done():
		case <-l.bell:
		case <-due:
		}
	}
}
