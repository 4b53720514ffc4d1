package replay

import (
	"slices"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// A host is a node and the jobs that run there.
type host struct {
	workload.TraceNode
	running []*job
}

// mayHold reports whether the node's totals leave room for a job once those of lower priority are gone. Whether it
// fits on the cards is for the scheduler to say.
func (h *host) mayHold(j *job) bool {
	cpu, memory, milli := j.pod.CPUMilli, j.pod.MemoryMiB, j.milli
	for _, other := range h.running {
		if other.Priority >= j.Priority {
			cpu, memory, milli = cpu+other.pod.CPUMilli, memory+other.pod.MemoryMiB, milli+other.milli
		}
	}
	return cpu <= h.CPUMilli && memory <= h.MemoryMiB && milli <= h.Cards*workload.WholeCard
}

// rooms spares the scheduler the attempts that cannot succeed. Without quotas and users' plugins, a refused job can
// start only on a node that another has left since.
type rooms struct {
	hosts map[string]*host
	// vacated has an entry for each job that has left a node.
	vacated []*host
}

func newRooms(timeline *workload.Timeline, w *workload.Workload) *rooms {
	r := &rooms{hosts: map[string]*host{}}
	for i, node := range timeline.Nodes {
		r.hosts[w.Nodes[i].Name] = &host{TraceNode: node}
	}
	return r
}

func (r *rooms) enter(j *job, node string) {
	j.host = r.hosts[node]
	j.host.running = append(j.host.running, j)
}

func (r *rooms) vacate(j *job) {
	j.host.running = slices.DeleteFunc(j.host.running, func(other *job) bool { return other == j })
	r.vacated, j.host = append(r.vacated, j.host), nil
}

// opened reports whether a node may have got room for a job since one like it was refused.
func (r *rooms) opened(j *job) bool {
	for ; j.refusal.vacated < len(r.vacated); j.refusal.vacated++ {
		if r.vacated[j.refusal.vacated].mayHold(j) {
			return true
		}
	}
	return false
}
