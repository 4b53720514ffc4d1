package plugin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

// RoleKey is where a cycle's state holds the Role of a pod that has one.
const RoleKey fwk.StateKey = Name + "/role"

const (
	reasonKept    = "NodeKeptForGroup"
	reasonOutside = "node(s) were outside the group's topology"
	reasonDearer  = "its cards come to more than its quota has admitted"
)

// A Role is what its group imposes on a pod's attempt.
type Role struct {
	// Nodes, unless nil, holds those that the pod may go to.
	Nodes sets.Set[string]
	// Kept holds, by node, the members of other groups for which room is kept, and Owed the pods of other quotas.
	Kept map[string][]*ledger.Pod
	Owed map[string][]*corev1.Pod
	// Trial makes the attempt leave no trace, and see the ranker's nodes as they are. Its quota is not asked.
	Trial bool
	// Launch is set for a pod that is bound together with others.
	Launch *Launch
}

// A Launch is a pod's part in a group that has been planned, and has passed its quota as a whole.
type Launch struct {
	// Admitted is what the pod's cards came to in the plan.
	Admitted ledger.Cost
	// Await returns once the whole group may be bound, with annotations for the Binding, or else why it may not.
	Await func(context.Context) (map[string]string, error)
	Bound func()
}

// Clone implements fwk.StateData. What-ifs do not change a Role.
func (r *Role) Clone() fwk.StateData { return r }

func (p *Plugin) roleOf(state fwk.CycleState, pod *corev1.Pod) Role {
	if data, absent := state.Read(RoleKey); absent == nil {
		return *data.(*Role)
	}
	return Role{Kept: p.Kept(pod)}
}

func (l *Launch) covers(cost ledger.Cost) bool {
	for vendor, amount := range cost.Amounts {
		if amount.MemoryMiB > l.Admitted.Amounts[vendor].MemoryMiB {
			return false
		}
	}
	return cost.Milli <= l.Admitted.Milli
}
