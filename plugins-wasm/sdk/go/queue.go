package sdk

import (
	"errors"
	"iter"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// The records of the queue role; package abi documents their fields. Times are in seconds since 1970.
type (
	// Workload is a pod, or a group of pods that start together. The same pointer is passed until it ends.
	Workload = abi.Workload
	// Decision is all that is decided about one workload.
	Decision = abi.Decision
	// Team is a quota, or a namespace that has none.
	Team = abi.Team
	// UsageDay is what a team held on one day.
	UsageDay = abi.UsageDay
	// Obstacle is why a workload waits.
	Obstacle = abi.Obstacle
	// Keep says whether room is kept for a waiting workload.
	Keep = abi.Keep
)

// The kinds of Obstacle.
const (
	ObstacleNone    = abi.Obstacle_OBSTACLE_UNSPECIFIED
	ObstacleUntried = abi.Obstacle_OBSTACLE_UNTRIED
	ObstacleRoom    = abi.Obstacle_OBSTACLE_ROOM
	ObstacleQuota   = abi.Obstacle_OBSTACLE_QUOTA
	ObstacleOther   = abi.Obstacle_OBSTACLE_OTHER
)

// The kinds of Keep.
const (
	KeepNothing  = abi.Keep_KEEP_NOTHING
	KeepEstimate = abi.Keep_KEEP_ESTIMATE
	KeepRoom     = abi.Keep_KEEP_ROOM
)

// A QueuePolicy has the queue role. It runs after the built-in policy, whose decisions stand unless it edits them. It
// may also be a [Configurer] and a [StateKeeper].
type QueuePolicy interface {
	// Decide is called when something has changed, or a time given to [Queue.AskAt] has come. Its fuel grows with what
	// has changed, so it should go through queue.Changed and seldom through all workloads.
	Decide(queue *Queue)
}

// A StateKeeper is a [QueuePolicy] that remembers something across restarts, fail-overs and swaps.
type StateKeeper interface {
	// LoadState is called before the first Decide, if a plugin of this name saved anything. That may have been
	// another version.
	LoadState(state []byte)
	// SaveState returns at most 256 KiB.
	SaveState() []byte
}

// RegisterQueue is [Register] for the queue role.
func RegisterQueue(manifest Manifest, policy QueuePolicy) {
	registered = newQueueServer(&manifest, policy)
}

// A Queue is every team and workload of the cluster, and what has happened to them since the last call.
type Queue struct {
	// Now is the only clock that a plugin has.
	Now int64
	// GpuMilli is what all nodes offer, in thousandths of a card.
	GpuMilli int64
	// Changed holds the workloads that are new or have changed. Earlier edits of their decisions are undone.
	Changed []*Workload
	// Ended holds the workloads that are gone.
	Ended []Ending
	// ChangedTeams holds the teams that are new or have changed. Their weight factors are the built-in policy's again.
	ChangedTeams []*Team
	// RemovedTeams names the teams that are gone.
	RemovedTeams []string
	// More says that further changes follow before anything is scheduled.
	More bool

	workloads map[uint64]*workloadEntry
	teams     map[string]*teamEntry
	// waitingTeams holds the teams that have a waiting workload.
	waitingTeams []*teamEntry
	// edits holds what the host has, for each workload whose decision may differ from that.
	edits       []edit
	editedTeams []*teamEntry
	askAt       int64
	// scratch is where a record is decoded.
	scratch Workload
}

// An Ending is a workload that is gone.
type Ending struct {
	*Workload
	// Seconds is for how long it ran, or 0 if it never did.
	Seconds int64
	// Evicted says that it would have run for longer.
	Evicted bool
}

// Workload returns the workload with an id, or nil.
func (q *Queue) Workload(id uint64) *Workload {
	if entry := q.workloads[id]; entry != nil {
		return &entry.record
	}
	return nil
}

// Workloads yields all workloads, in no particular order.
func (q *Queue) Workloads() iter.Seq[*Workload] {
	return func(yield func(*Workload) bool) {
		for _, entry := range q.workloads {
			if !yield(&entry.record) {
				return
			}
		}
	}
}

// Waiting yields the workloads that wait, in no particular order.
func (q *Queue) Waiting() iter.Seq[*Workload] {
	return func(yield func(*Workload) bool) {
		for _, team := range q.waitingTeams {
			for _, entry := range team.waiting {
				if !yield(&entry.record) {
					return
				}
			}
		}
	}
}

// Edit returns a workload's decision, to be changed during this call. The host is told only if it then differs.
func (q *Queue) Edit(workload *Workload) *Decision {
	entry := q.workloads[workload.Id]
	if entry == nil {
		return &Decision{} // It has ended.
	}
	return q.edit(entry)
}

func (q *Queue) edit(entry *workloadEntry) *Decision {
	if !entry.edited {
		entry.edited = true
		q.edits = append(q.edits, edit{entry, entry.decision})
	}
	return &entry.decision
}

// AskAt asks for a call at a time, even if nothing changes. Only the earliest time that is still to come is kept.
func (q *Queue) AskAt(time int64) {
	time = max(time, q.Now+1)
	if q.askAt == 0 || time < q.askAt {
		q.askAt = time
	}
}

func newQueueServer(manifest *Manifest, policy QueuePolicy) server {
	manifest.Roles = []abi.Role{abi.Role_ROLE_QUEUE}
	configurer, _ := policy.(Configurer)
	queue := &Queue{workloads: map[uint64]*workloadEntry{}, teams: map[string]*teamEntry{}}
	return server{manifest: manifest, policy: policy, queue: queue, configurer: configurer}
}

func (s *server) decide(request []byte, answer *abi.Answer) error {
	if s.policy == nil {
		return errors.New("this plugin does not have the queue role")
	}
	query, err := s.queue.receive(request)
	if err != nil {
		return err
	}
	keeper, keepsState := s.policy.(StateKeeper)
	if keepsState && len(query.State) > 0 {
		keeper.LoadState(query.State)
	}
	s.policy.Decide(s.queue)
	answer.QueuePlan = s.queue.plan()
	if keepsState && query.Save {
		answer.QueuePlan.State = keeper.SaveState()
	}
	return nil
}
