package sdk

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"
)

type teamEntry struct {
	record  Team
	removed bool
	// members counts its workloads.
	members int
	// hostFactor is the weight factor that the host has.
	hostFactor float64
	waiting    []*workloadEntry
	// position is in Queue.waitingTeams.
	position int
	usage    usage
	// key is what OrderByTeam gave its workloads, if keyed is set, and rank what it was ordered by.
	key, rank float64
	keyed     bool
}

// Team returns the team with a name. For one that it has not been told of, only Name is set.
func (q *Queue) Team(name string) *Team {
	if entry := q.teams[name]; entry != nil {
		return &entry.record
	}
	return &Team{Name: name}
}

// Teams yields all teams, in no particular order.
func (q *Queue) Teams() iter.Seq[*Team] {
	return func(yield func(*Team) bool) {
		for _, entry := range q.teams {
			if !entry.removed && !yield(&entry.record) {
				return
			}
		}
	}
}

// WaitingOf yields a team's waiting workloads, in no particular order.
func (q *Queue) WaitingOf(team *Team) iter.Seq[*Workload] {
	return func(yield func(*Workload) bool) {
		if known := q.teams[team.Name]; known != nil {
			for _, entry := range known.waiting {
				if !yield(&entry.record) {
					return
				}
			}
		}
	}
}

// SetWeightFactor multiplies a quota's weights, by which the quota role divides what lies above the guarantees. It
// holds until the team is next in ChangedTeams. The factor is cut to the range from 0.01 to 100.
func (q *Queue) SetWeightFactor(team *Team, factor float64) {
	if entry := q.teams[team.Name]; entry != nil && !entry.removed {
		entry.record.WeightFactor = min(max(factor, 0.01), 100)
		q.editedTeams = append(q.editedTeams, entry)
	}
}

// OrderByTeam serves first the team with the lowest rank, and each team's workloads as they arrived. It sets only keys,
// so a higher tier still goes first. Call it in every Decide: it edits only what has changed or has been overtaken.
func (q *Queue) OrderByTeam(rank func(team *Team) float64) {
	teams := slices.Clone(q.waitingTeams)
	for _, team := range teams {
		team.rank = rank(&team.record)
	}
	slices.SortFunc(teams, func(a, b *teamEntry) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.record.Name, b.record.Name))
	})
	below := 0.0
	for i, team := range teams {
		above := math.Inf(1)
		if i+1 < len(teams) && teams[i+1].keyed && teams[i+1].key > below {
			above = teams[i+1].key
		}
		if !team.keyed || team.key <= below || team.key >= above {
			team.key, team.keyed = keyBetween(below, above), true
			for _, entry := range team.waiting {
				q.edit(entry).Key = team.key
			}
		}
		below = team.key
	}
	for _, workload := range q.Changed {
		if entry := q.workloads[workload.Id]; workload.Waits() {
			q.edit(entry).Key = entry.team.key
		}
	}
}

// keyBetween returns a key over below, and under above if there is room.
func keyBetween(below, above float64) float64 {
	if middle := (below + above) / 2; below < middle && middle < above {
		return middle
	}
	return below + 1024
}

func (q *Queue) team(name string) *teamEntry {
	entry := q.teams[name]
	if entry == nil {
		entry = &teamEntry{record: Team{Name: strings.Clone(name), WeightFactor: 1}, hostFactor: 1}
		q.teams[entry.record.Name] = entry
	}
	return entry
}

func (q *Queue) storeTeam(team *Team) *Team {
	entry := q.team(team.Name)
	team.Name, team.Usage = entry.record.Name, entry.usage.merge(entry.record.Usage, team.Usage, q.Now)
	entry.record, entry.hostFactor, entry.removed = *team, team.WeightFactor, false
	return &entry.record
}

// removeTeam forgets a team, at once or when its last workload has left.
func (q *Queue) removeTeam(name string) {
	if entry := q.teams[name]; entry != nil {
		entry.removed = true
		if entry.members == 0 {
			delete(q.teams, name)
		}
	}
}

func (q *Queue) joinTeam(entry *workloadEntry) {
	team := entry.team
	team.members++
	if entry.record.Runs() {
		team.usage.hold(entry.record.GpuMilli, q.Now)
	}
	if !entry.record.Waits() {
		return
	}
	if len(team.waiting) == 0 {
		team.position, q.waitingTeams = len(q.waitingTeams), append(q.waitingTeams, team)
	}
	entry.position, team.waiting = int32(len(team.waiting)), append(team.waiting, entry)
}

func (q *Queue) leaveTeam(entry *workloadEntry) {
	team := entry.team
	team.members--
	if team.removed {
		q.removeTeam(team.record.Name)
		entry.team = nil
	}
	if entry.record.Runs() {
		team.usage.hold(-entry.record.GpuMilli, q.Now)
	}
	if !entry.record.Waits() {
		return
	}
	team.waiting[len(team.waiting)-1].position = entry.position
	team.waiting = removeUnordered(team.waiting, int(entry.position))
	if len(team.waiting) == 0 {
		q.waitingTeams[len(q.waitingTeams)-1].position = team.position
		q.waitingTeams = removeUnordered(q.waitingTeams, team.position)
	}
}

// removeUnordered moves the last item to a position.
func removeUnordered[T any](items []*T, position int) []*T {
	last := len(items) - 1
	items[position] = items[last]
	items[last] = nil
	return items[:last]
}
