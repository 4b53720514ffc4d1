package usage

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
)

const (
	saveInterval = 15 * time.Second
	saveTimeout  = 2 * time.Minute
	closeTimeout = 2 * time.Second
	// loadTimeout is the longest that scheduling waits for the records.
	loadTimeout = 10 * time.Second
)

// A Store saves a leader's meter in the cluster. It is safe for concurrent use.
type Store struct {
	meter  *Meter
	client usagerecord.Client
	mayAct func() error
	// term is in the names of this leader's records.
	term string

	// lock guards the rest, and can be waited for with a context.
	lock            *semaphore.Weighted
	leading, loaded bool
	// parts are the records that may still change, oldest day first.
	parts []*part
	// rows finds an account's row on a day.
	rows map[dayAccount]place
	// stateNames has the record of each plugin that had a readable one, and states what is yet to be written.
	stateNames map[string]string
	states     map[string][]byte
	written    int
	expired    day
}

// A part is one record of card time.
type part struct {
	name     string
	day      day
	rows     []usagerecord.Row
	complete *metav1.MicroTime
	changed  bool
}

type dayAccount struct {
	day day
	usagerecord.Account
}

type place struct {
	*part
	index int
}

// NewStore returns a store that writes only while mayAct returns nil. With a nil client it keeps nothing.
func NewStore(meter *Meter, client dynamic.Interface, mayAct func() error) *Store {
	return &Store{
		meter: meter, client: usagerecord.Client{Interface: client}, mayAct: mayAct,
		term: strings.ToLower(rand.Text()[:10]), lock: semaphore.NewWeighted(1),
		rows: map[dayAccount]place{}, stateNames: map[string]string{}, states: map[string][]byte{},
	}
}

// Load is called once, by a new leader before it places pods. If the records cannot be read in time, the meter goes on
// without them until Run has read them.
func (s *Store) Load(ctx context.Context) {
	if s.lock.Acquire(ctx, 1) != nil {
		return
	}
	defer s.lock.Release(1)
	s.meter.lead()
	s.leading = true
	if s.client.Interface == nil {
		s.meter.restore(&history{})
		return
	}
	limited, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	if err := s.load(limited); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Scheduling without past usage until it can be read")
	}
}

// Run saves at intervals until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var failure string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		limited, cancel := context.WithTimeout(ctx, saveTimeout)
		defer cancel()
		if err := s.Save(limited); err == nil {
			failure = ""
		} else if ctx.Err() == nil && err.Error() != failure {
			failure = err.Error()
			klog.FromContext(ctx).Error(err, "Cannot save the usage; it is kept in memory until that works")
		}
	}, saveInterval)
}

// Close saves one last time, unless that takes too long for a scheduler that is told to stop.
func (s *Store) Close(ctx context.Context) {
	limited, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	if err := s.Save(limited); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot save the usage before stopping")
	}
}

// Save writes all that has been counted up to now. A standby's does nothing.
func (s *Store) Save(ctx context.Context) error {
	if err := s.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.lock.Release(1)
	if !s.leading || s.client.Interface == nil {
		return nil
	}
	if !s.loaded {
		if err := s.load(ctx); err != nil {
			return err
		}
	}
	now, unsaved, states := s.meter.drain()
	maps.Copy(s.states, states)
	for _, key := range slices.SortedFunc(maps.Keys(unsaved), func(a, b dayAccount) int {
		return cmp.Or(cmp.Compare(a.day, b.day), cmp.Compare(a.Quota, b.Quota), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Model, b.Model))
	}) {
		row := s.row(key)
		row.rows[row.index].CardMicroseconds += int64(unsaved[key])
		row.changed = true
	}
	if err := errors.Join(s.writeParts(ctx, now), s.writeStates(ctx, now)); err != nil {
		return err
	}
	if s.expired != now.day() && s.mayAct() == nil {
		s.expired = now.day()
		if err := s.client.Expire(ctx, now.day()); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot delete old usage; trying again tomorrow")
		}
	}
	return nil
}

func (s *Store) row(key dayAccount) place {
	row, known := s.rows[key]
	if known {
		return row
	}
	next, _ := slices.BinarySearchFunc(s.parts, key.day+1, func(p *part, d day) int { return cmp.Compare(p.day, d) })
	if next > 0 && s.parts[next-1].day == key.day && len(s.parts[next-1].rows) < usagerecord.MaxRows {
		row.part = s.parts[next-1]
	} else {
		s.written++
		row.part = &part{day: key.day, name: fmt.Sprintf("%s-%s-%d", key.day.Start().Format(time.DateOnly), s.term, s.written)}
		s.parts = slices.Insert(s.parts, next, row.part)
	}
	row.index = len(row.rows)
	row.rows = append(row.rows, usagerecord.Row{Account: key.Account})
	s.rows[key] = row
	return row
}

// writeParts goes by day and stops at the first failure, so that no account has a gap before the time that it has reached.
func (s *Store) writeParts(ctx context.Context, now instant) error {
	changed := slices.DeleteFunc(slices.Clone(s.parts), func(p *part) bool { return !p.changed })
	for i, p := range changed {
		if i == len(changed)-1 {
			p.complete = new(metav1.NewMicroTime(now.time()))
		}
		until := metav1.NewMicroTime(min(now, startOf(p.day+1)).time())
		if err := s.write(ctx, p.name, usagerecord.Spec{Day: p.day, Until: until, Complete: p.complete, Data: usagerecord.Encode(p.rows)}); err != nil {
			return err
		}
		p.changed = false
	}
	for len(s.parts) > 0 && s.parts[0].day < now.day() {
		for _, row := range s.parts[0].rows {
			delete(s.rows, dayAccount{s.parts[0].day, row.Account})
		}
		s.parts = slices.Delete(s.parts, 0, 1)
	}
	return nil
}

func (s *Store) writeStates(ctx context.Context, now instant) error {
	for plugin, state := range s.states {
		name := cmp.Or(s.stateNames[plugin], fmt.Sprintf("state-%s-%.8x", s.term, sha256.Sum256([]byte(plugin))))
		if err := s.write(ctx, name, usagerecord.Spec{Day: now.day(), Until: metav1.NewMicroTime(now.time()), Plugin: plugin, Data: state}); err != nil {
			return err
		}
		delete(s.states, plugin)
	}
	return nil
}

func (s *Store) write(ctx context.Context, name string, spec usagerecord.Spec) error {
	if err := s.mayAct(); err != nil {
		return err
	}
	return s.client.Write(ctx, name, spec)
}
