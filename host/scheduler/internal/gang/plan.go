package gang

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/plugin"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A planner tries one group on the cluster as it was when the planner was made.
type planner struct {
	*Groups
	census
	*plugin.Plugin
	group    *group
	snapshot *cache.Snapshot

	pods []*corev1.Pod
	// orders are those in which the members are tried: the largest first, and then as they came, which one that
	// has an affinity for another may need.
	orders [][]*ledger.Pod
	// priority is the lowest of any member.
	priority int32
	role     plugin.Role
	// standing is the quota's answer on their cheapest cards, with nobody gone.
	standing *quota.Standing
	held     *claim
	// hints hold the node to try first for each.
	hints map[types.UID]string
}

// A plan has a seat for each needed member, in the order in which they fit.
type plan struct {
	seats []seat
	// nodes, unless nil, share the value of the group's topology label.
	nodes sets.Set[string]
}

type seat struct {
	// pod holds the cards at positions.
	pod       *ledger.Pod
	info      *framework.PodInfo
	node      string
	positions []uint32
	cost      ledger.Cost
}

func (p *plan) hints() map[types.UID]string {
	hints := make(map[types.UID]string, len(p.seats))
	for _, seat := range p.seats {
		hints[seat.pod.Object.UID] = seat.node
	}
	return hints
}

func (s *Groups) newPlanner(ctx context.Context, g *group, c census, pods []*corev1.Pod) (p *planner, err error) {
	p = &planner{Groups: s, census: c, Plugin: s.options.Plugin, group: g, pods: pods, priority: math.MaxInt32}
	if p.snapshot, _ = s.upstream.Profiles[pods[0].Spec.SchedulerName].SnapshotSharedLister().(*cache.Snapshot); p.snapshot == nil {
		return nil, errors.New("the scheduler's view of the nodes cannot be copied")
	}
	if err := s.upstream.Cache.UpdateSnapshot(klog.FromContext(ctx), p.snapshot); err != nil {
		return nil, err
	}
	p.Ranker.Sync(p.Ledger.Changes())

	came, milli := make([]*ledger.Pod, len(pods)), make(map[*ledger.Pod]int64, len(pods))
	for i, pod := range pods {
		came[i], _ = ledger.Describe(p.Vendors, pod) // A malformed pod is refused in its turn.
		p.priority, milli[came[i]] = min(p.priority, came[i].Priority), came[i].LeastCost().Milli
	}
	p.orders = [][]*ledger.Pod{slices.SortedStableFunc(slices.Values(came), func(a, b *ledger.Pod) int {
		return cmp.Or(cmp.Compare(milli[b], milli[a]), cmp.Compare(b.CPUMilli, a.CPUMilli), cmp.Compare(b.MemoryBytes, a.MemoryBytes))
	})}
	if !slices.Equal(p.orders[0], came) {
		p.orders = append(p.orders, came)
	}

	s.mu.Lock()
	p.held = g.claim
	s.mu.Unlock()
	if p.held != nil {
		p.hints = p.held.hints()
	}
	p.standing, err = p.Books.AdmitAll(pods, nil, nil)
	p.role = plugin.Role{Trial: true, Kept: s.keptFrom(p.priority, p.held), Owed: p.standing.Owed()}
	return p, err
}

// try returns a plan for the cluster with some pods gone, or else why there is none.
func (p *planner) try(ctx context.Context, gone []tenant) (found *plan, refusal *verdict, err error) {
	standing := p.standing
	if len(gone) > 0 && standing.Refused() {
		if standing, err = p.Books.AdmitAll(p.pods, nil, objects(gone)); err != nil {
			return nil, nil, err
		}
	}
	if standing.Refused() {
		return nil, p.overQuota(standing), nil
	}
	restore, err := p.suppose(klog.FromContext(ctx), gone)
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, restore()) }()
	for _, nodes := range p.domains() {
		for _, order := range p.orders {
			found, v, err := p.seat(ctx, order, nodes)
			if err == nil && v == nil {
				v, err = p.admit(found, gone)
			}
			if err != nil || v == nil {
				return found, nil, err
			}
			refusal = cmp.Or(refusal, v)
		}
	}
	return nil, cmp.Or(refusal, plainly("group %s must stay within one value of the label %s, which no node has", p.group.key, p.topology)), nil
}

// admit returns why the quotas have no room for the cards of a plan, or nil.
func (p *planner) admit(plan *plan, gone []tenant) (*verdict, error) {
	pods, costs := make([]*corev1.Pod, len(plan.seats)), make([]ledger.Cost, len(plan.seats))
	for i, seat := range plan.seats {
		pods[i], costs[i] = seat.pod.Object, seat.cost
	}
	if refusal := p.Quotas.CheckAll(pods, costs); refusal != "" {
		return &verdict{text: p.needs() + ": " + refusal, kind: "resource quota"}, nil
	}
	standing, err := p.Books.AdmitAll(pods, costs, objects(gone))
	if err != nil || !standing.Refused() {
		return nil, err
	}
	return p.overQuota(standing), nil
}

func (p *planner) overQuota(standing *quota.Standing) *verdict {
	return &verdict{
		text: p.needs() + ": " + standing.Reason, kind: standing.Refusal.String(), overLimit: standing.Refusal == abi.Refusal_REFUSAL_LIMIT,
	}
}

func (p *planner) needs() string {
	text := fmt.Sprintf("group %s needs %d pods at once", p.group.key, len(p.pods))
	if p.topology != "" {
		text += " within one " + p.topology
	}
	return text
}

// seat places the members one after another as each would be alone, and takes them all back.
func (p *planner) seat(ctx context.Context, order []*ledger.Pod, nodes sets.Set[string]) (found *plan, refusal *verdict, err error) {
	found = &plan{nodes: nodes}
	role, before := p.role, map[string]*ledger.Node{}
	role.Nodes = nodes
	defer func() {
		p.Ranker.Sync(before)
		for _, seat := range slices.Backward(found.seats) {
			err = errors.Join(err, p.snapshot.ForgetPod(klog.FromContext(ctx), seat.info.Pod))
		}
	}()
	for _, pod := range order {
		info, err := framework.NewPodInfo(pod.Object)
		if err != nil {
			return found, p.noRoom(len(found.seats), pod, err.Error(), nil), nil
		}
		state := framework.NewCycleState()
		result, err := p.chooseAs(ctx, state, &framework.QueuedPodInfo{PodInfo: info}, &role, p.hints[pod.Object.UID])
		if failure := fitError(err); failure != nil {
			_, reasons, _ := strings.Cut(failure.Error(), ": ")
			return found, p.noRoom(len(found.seats), pod, strings.TrimSuffix(reasons, "."), failure.Diagnosis.UnschedulablePlugins), nil
		} else if errors.Is(err, scheduler.ErrNoNodesAvailable) {
			return found, p.noRoom(0, pod, err.Error(), nil), nil
		} else if err != nil {
			return found, nil, err
		}
		name := result.SuggestedHost
		_, cards, err := p.Assign(state, name)
		if err != nil {
			return found, nil, err
		} else if cards.Reason != "" {
			return found, p.noRoom(len(found.seats), pod, cards.Reason, nil), nil
		}
		assumed, assumedInfo := *pod.Object, *info
		assumed.Spec.NodeName, assumedInfo.Pod = name, &assumed
		if err := p.snapshot.AssumePod(&assumedInfo); err != nil {
			return found, nil, err
		}
		node, held := p.Ranker.Node(name), pod.Holding(cards.Pod.Allocation)
		before[name] = cmp.Or(before[name], node)
		p.Ranker.Sync(map[string]*ledger.Node{name: node.With(append(slices.Clip(node.Pods), held))})
		found.seats = append(found.seats, seat{pod: held, info: info, node: name, positions: cards.Positions, cost: held.CostOn(node)})
	}
	return found, nil, nil
}

func (p *planner) noRoom(seated int, next *ledger.Pod, reasons string, plugins sets.Set[string]) *verdict {
	return &verdict{
		text: fmt.Sprintf("%s, and there is room for %d. For pod %s: %s", p.needs(), seated, next.Object.Name, reasons),
		kind: "room", plugins: plugins,
	}
}

func fitError(err error) (failure *framework.FitError) {
	errors.As(err, &failure)
	return failure
}
