package rank

import (
	"cmp"
	"slices"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// warmPods is how many of the latest pods a new plugin is asked about before it decides on any.
const warmPods = 4

// A Member is a plugin with the score or device role, and how its answers count.
type Member struct {
	*guest.Plugin
	Weight float64
	// Ignore has a pod go on without the plugin if it fails. A device plugin then needs a StandIn, as does one that knows no claims.
	Ignore  bool
	StandIn *guest.Plugin
	// Feed is set if the plugin follows placed pods.
	Feed *ledger.Feed
}

// replaces reports whether two plugins cannot both have a say.
func (s *scorer) replaces(other *scorer) bool {
	return s.IsDevice() == other.IsDevice() && (s.IsDevice() || s.Manifest.Name == other.Manifest.Name)
}

func (s *scorer) podChanges(all bool) *abi.PodChanges {
	removed, added := s.Feed.Take(all)
	return s.describe(removed, added)
}

func (s *scorer) describe(removed []uint64, added []*ledger.PlacedPod) *abi.PodChanges {
	changes := &abi.PodChanges{Removed: removed}
	for _, h := range added {
		placed := &abi.PlacedPod{Id: h.ID, Pod: s.project(h.Pod), GpuMilli: h.Cost.Milli}
		if s.Manifest.NodeIdentity {
			placed.Node = h.Node
		}
		changes.Placed = append(changes.Placed, placed)
	}
	return changes
}

// Warm shows a plugin the cluster and the latest pods while the others go on answering. The function returned puts
// it in the place of the device plugin, or of the one with its name, which the caller then releases.
func (r *Ranker) Warm(member Member) (seat func(), err error) {
	r.mu.Lock()
	nodes, recent, mix := slices.Clone(r.nodes), slices.Clone(r.recent), r.mix
	r.mu.Unlock()
	joining := []*scorer{newScorer(member, r.now)}
	if member.StandIn != nil {
		joining = append(joining, newScorer(Member{Plugin: member.StandIn, Weight: member.Weight}, r.now))
		joining[1].standIn = true
	}
	for _, s := range joining {
		s.catchUp(nodes)
	}
	s := joining[0]
	if s.SetMix(mix); s.Feed != nil {
		s.Pods = s.podChanges
	}
	if err := s.Prepare(); err != nil {
		return nil, err
	}
	for _, pod := range recent {
		if !s.places(pod) {
			continue
		}
		// A plugin that may be ignored is not held to answering every pod.
		if err := s.scoreAll(s.question(pod, nil)); err != nil && !s.Ignore {
			return nil, err
		}
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, s := range joining {
			s.catchUp(r.nodes)
			if s.nodes = nil; r.mix != mix || s.standIn {
				s.SetMix(r.mix)
			}
		}
		r.setScorers(append(slices.DeleteFunc(slices.Clone(r.scorers), s.replaces), joining...))
	}, nil
}

// Drop makes no further use of a plugin.
func (r *Ranker) Drop(plugin *guest.Plugin) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shadows = slices.DeleteFunc(r.shadows, func(u *understudy) bool { return u.Plugin == plugin })
	if i := slices.IndexFunc(r.scorers, func(s *scorer) bool { return s.Plugin == plugin }); i >= 0 {
		r.setScorers(slices.DeleteFunc(slices.Clone(r.scorers), r.scorers[i].replaces))
	}
}

func (r *Ranker) setScorers(scorers []*scorer) {
	order := func(s *scorer) string {
		if s.IsDevice() {
			return ""
		}
		return s.Manifest.Name
	}
	slices.SortStableFunc(scorers, func(a, b *scorer) int { return cmp.Compare(order(a), order(b)) })
	var manifests []*abi.Manifest
	for _, s := range scorers {
		manifests = append(manifests, s.Manifest)
	}
	r.scorers, r.latest = scorers, Ranking{}
	r.regroup()
	r.manifests.Store(&manifests)
}
