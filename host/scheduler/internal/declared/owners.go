// Package declared does the I/O that other projects' declarations need: it reads the workloads that pods belong to, and
// tells the controllers that wait for a PodGroup's status. All of it belongs to the loop.
package declared

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/loop"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

const (
	requestTimeout = 10 * time.Second
	// fresh is for how long a reading serves the pods that come after it.
	fresh = time.Second
	// requests bounds those in flight for each kind, so that one whose API hangs holds up no other.
	requests = 8
)

// Pause returns how long to wait after so many failures in a row.
func Pause(failures int) time.Duration { return 250 * time.Millisecond << min(failures-1, 7) }

// Owners reads a workload when a pod of it comes, and keeps it for as long as it has pods. A watch would hold every Job of
// the cluster, and could not tell a workload that it has yet to hear of from one that does not exist.
type Owners struct {
	ctx     context.Context
	loop    *loop.Loop
	client  dynamic.Interface
	vendors hami.Vendors
	// changed is given the pods for which Of now answers otherwise, or whose owner could not be read, oldest first.
	changed func(pods []types.UID)
	slots   map[*podgroup.OwnerKind]chan struct{}

	records  map[podgroup.Ref]*record
	byPod    map[types.UID]*record
	arrivals uint64
	reading  atomic.Int64
}

type record struct {
	ref  podgroup.Ref
	pods map[types.UID]uint64
	// held are to wait for the next reading.
	held sets.Set[types.UID]

	owner  *podgroup.Owner
	readAt time.Time
	// busy lasts until a reading succeeds.
	busy     bool
	err      error
	failures int
	retry    timer.Timer
}

// NewOwners takes a nil client for a cluster without workloads.
func NewOwners(ctx context.Context, l *loop.Loop, client dynamic.Interface, vendors hami.Vendors, changed func([]types.UID)) *Owners {
	o := &Owners{
		ctx: ctx, loop: l, client: client, vendors: vendors, changed: changed,
		slots: map[*podgroup.OwnerKind]chan struct{}{}, records: map[podgroup.Ref]*record{}, byPod: map[types.UID]*record{},
	}
	for _, kind := range podgroup.OwnerKinds {
		o.slots[kind] = make(chan struct{}, requests)
	}
	return o
}

// Follow records a pod, and has its owner read if that matters: for one that has no node, or that may be in a group.
func (o *Owners) Follow(pod *corev1.Pod) {
	ref := podgroup.OwnerOf(pod)
	if r := o.byPod[pod.UID]; r != nil && r.ref == ref {
		return
	}
	o.Forget(pod.UID)
	if ref.Kind == nil || o.client == nil {
		return
	}
	r := o.records[ref]
	if r == nil {
		r = &record{ref: ref, pods: map[types.UID]uint64{}}
		o.records[ref] = r
	}
	o.arrivals++
	o.byPod[pod.UID], r.pods[pod.UID] = r, o.arrivals
	switch {
	case pod.Spec.NodeName == "" && (r.owner == nil || o.loop.Since(r.readAt) > fresh):
		if r.held == nil {
			r.held = sets.New[types.UID]()
		}
		r.held.Insert(pod.UID)
		o.read(r)
	case r.owner == nil && (ref.Kind.IsSet() || pod.Annotations[podgroup.NextKey] != ""):
		o.read(r)
	}
}

// Forget does nothing for an unknown pod.
func (o *Owners) Forget(pod types.UID) {
	r := o.byPod[pod]
	if r == nil {
		return
	}
	delete(o.byPod, pod)
	delete(r.pods, pod)
	delete(r.held, pod)
	if len(r.pods) == 0 {
		delete(o.records, r.ref)
		o.loop.Stop(&r.retry)
	}
}

// Of returns a pod's owner, or nil. With held the pod must wait for it, and err may say why that takes long.
func (o *Owners) Of(pod types.UID) (owner *podgroup.Owner, held bool, err error) {
	if r := o.byPod[pod]; r != nil {
		return r.owner, r.held.Has(pod), r.err
	}
	return nil, false, nil
}

// Refresh has a pod's owner read again if the last reading is older than age.
func (o *Owners) Refresh(pod types.UID, age time.Duration) {
	if r := o.byPod[pod]; r != nil && o.loop.Since(r.readAt) >= age {
		o.read(r)
	}
}

// Idle reports whether no request is under way. Any goroutine may ask.
func (o *Owners) Idle() bool { return o.reading.Load() == 0 }

func (o *Owners) read(r *record) {
	if r.busy {
		return
	}
	r.busy = true
	o.reading.Add(1)
	o.loop.Go(func() {
		owner, err := podgroup.Climb(r.ref, o.get)
		o.loop.Post(func() {
			o.reading.Add(-1)
			if o.records[r.ref] == r {
				o.settle(r, owner, err)
			}
		})
	})
}

func (o *Owners) settle(r *record, owner *podgroup.Owner, err error) {
	concerned := maps.Keys(r.held)
	if r.err = err; err != nil {
		r.failures++
		o.loop.Set(&r.retry, o.loop.Now().Add(Pause(r.failures)), func() {
			r.busy = false
			o.read(r)
		})
	} else {
		// The pods of a workload that has been deleted stay the group that they were.
		if r.owner == nil || owner.Missing == nil && !reflect.DeepEqual(r.owner, owner) {
			r.owner, concerned = owner, maps.Keys(r.pods)
		}
		r.busy, r.failures, r.readAt, r.held = false, 0, o.loop.Now(), nil
	}
	o.changed(slices.SortedFunc(concerned, func(a, b types.UID) int { return cmp.Compare(r.pods[a], r.pods[b]) }))
}

// get is for any goroutine.
func (o *Owners) get(ref podgroup.Ref) (*podgroup.Owner, error) {
	// A label's value need not be a name.
	if ref.Name == "" || len(rest.IsValidPathSegmentName(ref.Name)) > 0 {
		return &podgroup.Owner{Ref: ref, Missing: apierrors.NewNotFound(ref.Kind.GroupResource(), ref.Name)}, nil
	}
	o.slots[ref.Kind] <- struct{}{}
	defer func() { <-o.slots[ref.Kind] }()
	ctx, cancel := context.WithTimeout(o.ctx, requestTimeout)
	defer cancel()
	object, err := o.client.Resource(ref.Kind.GroupVersionResource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return &podgroup.Owner{Ref: ref, Missing: err}, nil
	} else if err != nil {
		return nil, err
	}
	return podgroup.ReadOwner(ref.Kind, object, o.vendors), nil
}
