package gang

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/plugin"
)

// A cycle is what has been decided for a member's pass through upstream's cycle.
type cycle struct {
	uid types.UID
	// verdict refuses it. leads is set for the one member that upstream's plugins are to wake.
	verdict *verdict
	leads   bool
	// Otherwise it is placed in a role, on its node if it has one and that still fits.
	role   plugin.Role
	node   string
	launch *launch
}

// Consider takes what the queue has yielded, and returns it unless its group has taken it over. Next must then be
// called until it returns nil.
func (s *Groups) Consider(ctx context.Context, entity framework.QueuedEntityInfo) framework.QueuedEntityInfo {
	info, _ := entity.(*framework.QueuedPodInfo)
	if info == nil || info.Pod == nil {
		return entity
	}
	pod := info.Pod
	k, grouped := s.keyOf(pod)
	if !grouped || pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || !s.options.Serves(pod) {
		return entity
	}
	if s.handed = s.decide(ctx, k, pod); s.handed == nil {
		s.upstream.SchedulingQueue.Done(pod.UID)
		return nil
	}
	s.handed.uid = pod.UID
	return entity
}

// decide returns nil if a launch has taken the pod.
func (s *Groups) decide(ctx context.Context, k key, pod *corev1.Pod) *cycle {
	now, epoch := time.Now(), s.epoch.Load()
	s.mu.Lock()
	s.catchUp(k, pod)
	g := s.groups[k]
	if g == nil || cmp.Or(g.waiting[pod.UID], g.placed[pod.UID]) == nil {
		s.mu.Unlock()
		if _, malformed := stated(k, pod); malformed != nil {
			return &cycle{verdict: plainly("group %s: %v", k, malformed)}
		}
		return &cycle{verdict: plainly("the pod has left group %s", k)}
	}
	if g.launch != nil {
		g.launch.taken[pod.UID] = pod
		s.mu.Unlock()
		return nil
	}
	if v := g.verdict; v != nil && v.planned && (now.Before(g.notBefore) || !g.due(now, epoch) && !g.told.Has(pod.UID)) {
		// A member that comes a second time was woken for a reason.
		g.dirty = g.dirty || g.told.Has(pod.UID)
		g.told.Insert(pod.UID)
		s.mu.Unlock()
		s.changed.Ring()
		return &cycle{verdict: v}
	}
	c := s.census(g, pod, now)
	g.dirty = false
	var waiting []*corev1.Pod
	if c.verdict == nil && !c.alone {
		waiting = g.lineUp()
	}
	s.mu.Unlock()

	books := s.options.Plugin.Books
	switch {
	case c.alone:
		s.release(g)
		s.rest(ctx, g)
		return &cycle{role: plugin.Role{Nodes: s.nearAnchors(c), Kept: s.Kept(pod)}}
	case c.verdict != nil:
		s.release(g)
		if books.Bundle(ctx, k.apiGroup+"/"+k.String(), []*corev1.Pod{pod}, nil) {
			s.Changed()
		}
		s.refuse(ctx, g, pod, c.verdict, epoch, 0)
		return &cycle{verdict: c.verdict}
	}
	if books.Bundle(ctx, k.apiGroup+"/"+k.String(), waiting, waiting[:c.need]) {
		s.Changed()
		epoch++
	}
	started := time.Now()
	v, err := s.attempt(ctx, g, c, pod, waiting[:c.need])
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot plan a group", "group", k.String())
		v = &verdict{text: fmt.Sprintf("group %s cannot be planned: %v", k, err), kind: "error"}
	} else if v == nil {
		return nil
	}
	v.planned = true
	s.refuse(ctx, g, pod, v, epoch, time.Since(started))
	return &cycle{verdict: v, leads: true}
}

// attempt launches a group, or else makes room for it if it may and returns why it waits.
func (s *Groups) attempt(ctx context.Context, g *group, c census, pod *corev1.Pod, needed []*corev1.Pod) (*verdict, error) {
	p, err := s.newPlanner(ctx, g, c, needed)
	if err != nil {
		return nil, err
	}
	plan, v, err := p.try(ctx, nil)
	switch {
	case err != nil:
		return nil, err
	case v != nil:
		return v, p.makeRoom(ctx, v)
	}
	s.release(g)
	s.begin(g, plan, p.role, pod, c.at)
	return nil, nil
}

// wake takes the waiting members of a group, as they were under the lock.
func (s *Groups) wake(ctx context.Context, members []*member) {
	pods := make(map[string]*corev1.Pod, len(members))
	for _, m := range members {
		pods[m.pod.Name] = m.pod
	}
	if len(pods) > 0 {
		s.upstream.SchedulingQueue.Activate(klog.FromContext(ctx), pods)
	}
}

// others returns the waiting members but one.
func (g *group) others(uid types.UID) []*member {
	return slices.DeleteFunc(slices.Collect(maps.Values(g.waiting)), func(m *member) bool { return m.pod.UID == uid })
}

func (s *Groups) schedulePod(ctx context.Context, profile framework.Framework, state fwk.CycleState, info *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
	c := s.handed
	if c == nil || c.uid != info.Pod.UID {
		return s.choose(ctx, profile, state, info)
	}
	if s.handed = nil; c.verdict != nil || c.launch != nil {
		// A member evicts nobody for itself alone.
		state.(*framework.CycleState).SetSkipAllPostFilterPlugins(true)
	}
	if c.verdict == nil {
		return s.chooseAs(ctx, state, info, &c.role, c.node)
	}
	s.mu.Lock()
	s.cycles[c.uid] = c
	s.mu.Unlock()
	nodes, err := profile.SnapshotSharedLister().NodeInfos().List()
	if err != nil {
		return scheduler.ScheduleResult{}, err
	}
	plugins := sets.New(plugin.Name)
	if c.leads {
		plugins = plugins.Union(c.verdict.plugins)
	}
	return scheduler.ScheduleResult{}, &framework.FitError{Pod: info.Pod, NumAllNodes: len(nodes), Diagnosis: framework.Diagnosis{
		NodeToStatus: framework.NewDefaultNodeToStatus(), UnschedulablePlugins: plugins, PreFilterMsg: c.verdict.text,
	}}
}

// chooseAs finds a pod a node. Both ways of doing that begin with the nominated one.
func (s *Groups) chooseAs(ctx context.Context, state fwk.CycleState, info *framework.QueuedPodInfo, role *plugin.Role, first string) (scheduler.ScheduleResult, error) {
	if first != "" {
		pod, podInfo := *info.Pod, *info.PodInfo
		pod.Status.NominatedNodeName, podInfo.Pod = first, &pod
		info = &framework.QueuedPodInfo{PodInfo: &podInfo, QueueingParams: info.QueueingParams}
	}
	state.Write(plugin.RoleKey, role)
	return s.choose(ctx, s.upstream.Profiles[info.Pod.Spec.SchedulerName], state, info)
}

func (s *Groups) afterFailure(original scheduler.FailureHandlerFn) scheduler.FailureHandlerFn {
	return func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		var c *cycle
		if _, grouped := s.keyOf(info.Pod); grouped {
			s.mu.Lock()
			c = s.cycles[info.Pod.UID]
			delete(s.cycles, info.Pod.UID)
			s.mu.Unlock()
		}
		if c == nil {
			original(ctx, profile, info, status, nominating, start)
			return
		}
		if failure := fitError(status.AsError()); failure != nil {
			failure.Diagnosis.PostFilterMsg = ""
		}
		if c.launch != nil {
			// The queue did not yield this pod, and so cannot take it back. The launch adds it anew.
			s.ended(ctx, c.launch, c.uid, fmt.Errorf("pod %s: %s", info.Pod.Name, status.Message()))
			return
		}
		if c.verdict.overLimit {
			profile = plugin.OverLimit(profile)
		}
		original(ctx, profile, info, status, nominating, start)
	}
}
