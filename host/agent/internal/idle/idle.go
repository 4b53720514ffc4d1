// Package idle follows which pods' cards do no work, and keeps the list on the Node.
package idle

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const (
	sampleInterval = 5 * time.Second
	// A pod that works again is taken off the list at once. Others join it this seldom, so that pods which pause often cost few writes.
	joinInterval = 5 * time.Minute
	writeTimeout = 10 * time.Second
)

// A Tracker is not safe for concurrent use.
type Tracker struct {
	Nodes typedcore.NodeInterface
	Node  func() *corev1.Node
	// Resting returns the pods that are seen to do no work now, with what each holds.
	Resting func(context.Context) (map[types.UID]int64, error)

	// since is nil until the first sample.
	since  map[types.UID]time.Time
	listed *agentstatus.Idle
	joined time.Time
}

// Run samples until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	var logged string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := t.sample(ctx, time.Now()); err != nil && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			klog.FromContext(ctx).Error(err, "Cannot tell which pods are idle")
		}
	}, sampleInterval)
}

// resume carries on from the last agent's list if that is recent, so that an upgrade does not start every pod's time afresh.
func (t *Tracker) resume(now time.Time) {
	t.since = map[types.UID]time.Time{}
	// One that cannot be read is replaced.
	if last, _ := agentstatus.IdleOf(t.Node()); last != nil && !last.Stale(now) {
		t.listed = last
		for _, pod := range last.Pods {
			t.since[pod.UID] = pod.Since
		}
	}
}

func (t *Tracker) sample(ctx context.Context, now time.Time) error {
	now = now.UTC().Truncate(time.Second)
	if t.since == nil {
		t.resume(now)
	}
	resting, unmeasured := t.Resting(ctx)
	maps.DeleteFunc(t.since, func(uid types.UID, _ time.Time) bool { _, rests := resting[uid]; return !rests })
	mayJoin, joins := now.Sub(t.joined) >= joinInterval, false
	list := &agentstatus.Idle{Version: agentstatus.IdleVersion, Measured: now}
	for _, uid := range slices.Sorted(maps.Keys(resting)) {
		if t.since[uid].IsZero() {
			t.since[uid] = now
		}
		pod := agentstatus.IdlePod{UID: uid, Since: t.since[uid], Milli: resting[uid]}
		isListed := t.listed != nil && slices.ContainsFunc(t.listed.Pods, func(p agentstatus.IdlePod) bool { return p.UID == uid && p.Since.Equal(pod.Since) })
		if isListed || mayJoin && now.Sub(pod.Since) >= agentstatus.ShortestIdle {
			list.Pods, joins = append(list.Pods, pod), joins || !isListed
		}
	}
	if t.listed != nil && !joins && len(list.Pods) == len(t.listed.Pods) && (len(list.Pods) == 0 || now.Sub(t.listed.Measured) < agentstatus.IdleRefresh) {
		return unmeasured
	}
	err := t.write(ctx, list)
	if err == nil {
		t.listed = list
	}
	if err == nil && joins {
		t.joined = now
	}
	return errors.Join(unmeasured, err)
}

func (t *Tracker) write(ctx context.Context, list *agentstatus.Idle) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	text, err := json.Marshal(list)
	if err == nil {
		patch := hami.MetadataPatch{Annotations: map[string]*string{agentstatus.IdleKey: new(string(text))}}
		_, err = t.Nodes.Patch(ctx, t.Node().Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	}
	return err
}
