package scheduler

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// A lease remembers when it was last renewed. A leader that has been paused learns that it was replaced only at
// its next renewal, and must not bind pods from its stale ledger until then.
type lease struct {
	resourcelock.Interface
	// valid is how long after a renewal no other scheduler can have taken over.
	valid   time.Duration
	now     func() time.Time
	renewed atomic.Pointer[time.Time]
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *lease) write(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	held, before := record.HolderIdentity == l.Identity(), l.now()
	if !held {
		l.renewed.Store(nil)
	}
	err := write(ctx, record)
	if err == nil && held {
		l.renewed.Store(&before)
	}
	return err
}

func (l *lease) check() error {
	if renewed := l.renewed.Load(); renewed == nil || l.now().Sub(*renewed) > l.valid {
		return errors.New("this scheduler's lease has not been renewed in time")
	}
	return nil
}
