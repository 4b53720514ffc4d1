package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
)

func (s *Store) load(ctx context.Context) error {
	h, err := s.readDays(ctx)
	if err == nil {
		h.states, err = s.readStates(ctx)
	}
	if apierrors.IsNotFound(err) {
		return errors.New("the cluster lacks Inlay's UsageRecord CRD")
	} else if err != nil {
		return fmt.Errorf("reading the saved usage: %w", err)
	}
	s.meter.restore(h)
	s.loaded = true
	return nil
}

func (s *Store) readDays(ctx context.Context) (*history, error) {
	h := &history{teams: map[string]*tally{}, progress: progress{accounts: map[usagerecord.Account]instant{}}}
	err := s.client.Days(ctx, s.meter.now().day()-HistoryDays, func(record *usagerecord.Record, malformed error) {
		spec := &record.Spec
		rows, err := record.Rows()
		if err = cmp.Or(malformed, err); err != nil {
			klog.FromContext(ctx).Error(err, "Leaving a UsageRecord as it is, and out of past usage", "name", record.Name)
			// Whoever can read it must not find its time counted again.
			h.all = max(h.all, instantOf(spec.Until.Time))
			if malformed != nil {
				h.all = max(h.all, instantOf(record.CreationTimestamp.Time))
			}
			return
		}
		if spec.Complete != nil {
			h.all = max(h.all, instantOf(spec.Complete.Time))
		}
		for _, row := range rows {
			h.accounts[row.Account] = max(h.accounts[row.Account], instantOf(spec.Until.Time))
			team := Team(row.Quota, row.Namespace)
			if h.teams[team] == nil {
				h.teams[team] = &tally{}
			}
			h.teams[team].add(spec.Day, cardTime(row.CardMicroseconds))
		}
	})
	maps.DeleteFunc(h.accounts, func(_ usagerecord.Account, until instant) bool { return until <= h.all })
	return h, err
}

func (s *Store) readStates(ctx context.Context) (map[string][]byte, error) {
	states, savedAt := map[string][]byte{}, map[string]instant{}
	err := s.client.States(ctx, func(record *usagerecord.Record, malformed error) {
		switch spec := &record.Spec; {
		case malformed != nil || spec.Version != usagerecord.Version || len(spec.Data) > MaxStateBytes:
			klog.FromContext(ctx).Error(malformed, "Leaving a queue plugin's state as it is, since it cannot be read", "name", record.Name, "version", spec.Version)
		case instantOf(spec.Until.Time) >= savedAt[spec.Plugin]:
			states[spec.Plugin], savedAt[spec.Plugin], s.stateNames[spec.Plugin] = spec.Data, instantOf(spec.Until.Time), record.Name
		}
	})
	return states, err
}
