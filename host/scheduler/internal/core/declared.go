package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/declared"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/group"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// This file applies what pods, their PodGroups and their workloads declare in other projects' words.

const (
	// quotaLag is how long a pod waits for the quota that its queue names, which the same "kubectl apply" may have brought.
	quotaLag = time.Second
	// ownerLife is after how long an attempt on a group has its workload read again.
	ownerLife = 30 * time.Second
)

// A notice is kept of a waiting pod that names a queue, or has been warned.
type notice struct {
	since  time.Time
	warned string
	// labelled is the version of the pod that has been sent its quota's label.
	labelled string
	failures int
	failure  error
	timer    timer.Timer
}

// declaration returns what is known to be declared for a pod, which need not exist.
func (c *Core) declaration(pod *corev1.Pod) podgroup.Declaration {
	owner, _, _ := c.Owners.Of(pod.UID)
	return podgroup.Declare(pod, owner, c.Framework.Served.Has)
}

// review returns the quota whose label a waiting pod has yet to get, or "", and all that it asks for in vain.
func (c *Core) review(pod *corev1.Pod, d *podgroup.Declaration) (quota string, ignored []string, missing bool) {
	owner, _, _ := c.Owners.Of(pod.UID)
	spec := c.Groups.PodGroup(d.Key)
	if ignored = d.Unread(pod, owner); spec != nil {
		ignored = append(ignored, spec.Ignored(pod)...)
	}
	queue := podgroup.QueueOf(pod, spec, owner)
	if queue == "" || pod.Labels[elasticquota.NameLabel] != "" || queue == c.Quotas.QuotaOf(pod) {
		return "", ignored, false
	}
	err := c.Quotas.CheckQueue(pod.Namespace, queue)
	missing = errors.Is(err, elasticquota.ErrNoQuota)
	switch {
	case err == nil:
		return queue, ignored, false
	case missing && (podgroup.IsDefaultQueue(queue) || podgroup.AdmittedByKueue(pod)):
		return "", ignored, false
	}
	return "", append(ignored, fmt.Sprintf("its queue %.80q does not choose its quota, because %v", queue, err)), missing
}

// holds reports whether a waiting pod cannot be tried yet, and warns of what it declares in vain.
//
// A queue's name becomes the pod's quota label, so that the webhooks, the admission policy and every report agree on
// the quota, and no later edit of a queue's name can move a pod that runs.
func (c *Core) holds(pod *corev1.Pod, d *podgroup.Declaration) bool {
	if _, held, err := c.Owners.Of(pod.UID); held {
		if err != nil {
			c.stall(pod, fmt.Errorf("cannot read %s: %w", podgroup.OwnerOf(pod), err))
		}
		return true
	}
	quota, ignored, missing := c.review(pod, d)
	n := c.notices[pod.UID]
	if n == nil && quota == "" && len(ignored) == 0 {
		return false
	} else if n == nil {
		n = &notice{since: c.Loop.Now()}
		c.notices[pod.UID] = n
	}
	if due := n.since.Add(quotaLag); missing && due.After(c.Loop.Now()) {
		c.Loop.Set(&n.timer, due, func() { c.refile(pod.UID) })
		return true
	}
	if text := strings.Join(ignored, ". Also, "); c.leading && text != n.warned && text != "" {
		n.warned = text
		c.Recorder.Eventf(pod, nil, corev1.EventTypeWarning, "DeclarationIgnored", "Read", "%s", text)
	}
	if quota != "" && c.leading && n.labelled != pod.ResourceVersion && (n.failure == nil || !n.timer.Pending()) {
		c.label(pod, quota, n)
	}
	return quota != ""
}

func (c *Core) label(pod *corev1.Pod, quota string, n *notice) {
	n.labelled = pod.ResourceVersion
	c.Loop.Go(func() {
		err := c.HandOver.Writer.Label(c.ctx, pod, elasticquota.NameLabel, quota)
		// The watch tells of a pod that has changed or gone.
		if err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return
		}
		c.Loop.Post(func() {
			if c.notices[pod.UID] != n {
				return
			}
			n.labelled, n.failure, n.failures = "", err, n.failures+1
			c.Loop.Set(&n.timer, c.Loop.Now().Add(declared.Pause(n.failures)), func() { c.refile(pod.UID) })
			c.stall(pod, fmt.Errorf("cannot put the pod in quota %s: %w", quota, err))
		})
	})
}

// stall tells a pod why it has not been tried.
func (c *Core) stall(pod *corev1.Pod, err error) {
	if c.leading {
		c.report(pod, corev1.PodReasonSchedulerError, err.Error(), "")
	}
}

func (c *Core) forgetNotice(uid types.UID) {
	if n := c.notices[uid]; n != nil {
		c.Loop.Stop(&n.timer)
		delete(c.notices, uid)
	}
}

// refile reads the declarations of some pods again. Those with a node go first, so that no waiting one starts a group
// that runs already.
func (c *Core) refile(uids ...types.UID) {
	for _, placed := range []bool{true, false} {
		for _, uid := range uids {
			if pod := c.Latest[uid]; pod != nil && placed == (c.Ledger.PlacedPod(uid) != nil) {
				c.file(pod, false)
			}
		}
	}
}

// refileNoticed is for when the quotas have changed, or the scheduler has begun to lead.
func (c *Core) refileNoticed() { c.refile(slices.Sorted(maps.Keys(c.notices))...) }

// SetPodGroup takes nil for one that is gone.
func (c *Core) SetPodGroup(key podgroup.Key, object *podgroup.PodGroup, malformed error) {
	var spec *podgroup.Spec
	if object != nil {
		spec = key.API.Read(object, malformed)
	}
	c.Phases.Set(key, object)
	g := c.Groups.SetPodGroup(key, spec)
	if g == nil {
		return
	}
	waiting := g.Waiting()
	c.groupChanged(g)
	for _, pod := range waiting {
		c.refile(pod.UID)
	}
}

func (c *Core) reportPhase(w *workload) {
	switch _, waiting := w.group.Counts(); {
	case !w.owned || w.abort != nil:
	case w.group.Empty():
		c.Phases.Report(w.group.Key, "")
	case w.group.Whole():
		c.Phases.Report(w.group.Key, declared.Running)
	case waiting > 0:
		c.Phases.Report(w.group.Key, declared.Inqueue)
	}
}

// startedWith returns the value of podgroup.StartedKey for the members that are about to be bound, or "".
func startedWith(g *group.Group) string {
	if g == nil || !g.Follows() {
		return ""
	}
	return podgroup.NextVersion + strconv.Itoa(g.Size())
}

// asDeclared returns a pod as it will be tried, and what it asks for in vain.
func (c *Core) asDeclared(pod *corev1.Pod) (*corev1.Pod, []string) {
	d := c.declaration(pod)
	quota, ignored, _ := c.review(pod, &d)
	if quota != "" {
		pod = pod.DeepCopy()
		metav1.SetMetaDataLabel(&pod.ObjectMeta, elasticquota.NameLabel, quota)
	}
	return pod, ignored
}
