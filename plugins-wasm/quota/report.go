package main

import (
	"slices"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

const (
	// mostResources is the longest list that the host takes. Pods of the default quota may ask for anything.
	mostResources = 256
	// mostReportBytes keeps an answer below the host's 16 MiB. What does not fit waits for the next report.
	mostReportBytes = 14 << 20
	// framingBytes is the most that a name's tags and lengths, and a number, add to it.
	framingBytes = 16
)

// A snapshot holds a share's part of a status, in the order of lists. The zero snapshot lists nothing.
type snapshot struct {
	values [9]int64
	// These list the first two values even if they are 0.
	hasRuntime, hasMin bool
}

func lists(s *sdk.QuotaStatus) [9]*[]*sdk.Amount {
	return [...]*[]*sdk.Amount{
		&s.Runtime, &s.ScaledMin, &s.Request, &s.ChildRequest, &s.Used, &s.NonPreemptibleRequest, &s.NonPreemptibleUsed, &s.Guaranteed, &s.Allocated,
	}
}

func (s *snapshot) lists(i int) bool {
	return s.values[i] > 0 || i == 0 && s.hasRuntime || i == 1 && s.hasMin
}

func (p *plugin) snapshot(s *share) snapshot {
	runtime, scaledMin := int64(0), s.min
	if s.parent != nil {
		runtime = p.runtime(s)
		scaledMin = s.stake.scaledMin
	}
	if !s.hasMax {
		runtime = 0
	}
	return snapshot{hasRuntime: s.hasMax && s.parent != nil, hasMin: s.hasMin, values: [...]int64{
		runtime, scaledMin, s.request, s.childRequest, s.total[used], s.total[nonPreemptibleRequest], s.total[nonPreemptibleUsed],
		s.total[guaranteed], s.allocated,
	}}
}

func (p *plugin) Report() (statuses []*sdk.QuotaStatus) {
	if !p.unreported {
		return nil
	}
	p.unreported = false
	room := mostReportBytes
	for _, q := range p.quotas {
		if room < 0 {
			p.unreported = true
			break
		}
		changed, over := !q.everReported, false
		for _, s := range q.shares {
			if now := p.snapshot(s); now != s.reported {
				s.reported, changed = now, true
			}
			over = over || p.excess(s) > 0
		}
		if changed || over != q.reportedOver {
			q.everReported, q.reportedOver = true, over
			status, bytes := q.status()
			statuses, room = append(statuses, status), room-bytes
		}
		for _, s := range slices.Backward(q.shares) {
			s.prune()
		}
	}
	slices.SortFunc(statuses, func(a, b *sdk.QuotaStatus) int { return strings.Compare(a.Quota, b.Quota) })
	return statuses
}

// status also returns a bound on its encoded size. It cuts all its lists from two allocations.
func (q *quota) status() (status *sdk.QuotaStatus, bytes int) {
	status, bytes = &sdk.QuotaStatus{Quota: q.name, Over: q.reportedOver}, len(q.name)+framingBytes
	count := 0
	for _, s := range q.shares {
		for i := range s.reported.values {
			if s.reported.lists(i) {
				count++
			}
		}
	}
	amounts, pointers := make([]sdk.Amount, count), make([]*sdk.Amount, count)
	for i, list := range lists(status) {
		n := 0
		for _, s := range q.shares {
			if s.reported.lists(i) && n < mostResources {
				amounts[n].Resource, amounts[n].Value = s.resource, s.reported.values[i]
				pointers[n] = &amounts[n]
				n, bytes = n+1, bytes+len(s.resource)+framingBytes
			}
		}
		if n > 0 {
			*list, amounts, pointers = pointers[:n:n], amounts[n:], pointers[n:]
		}
	}
	return status, bytes
}
