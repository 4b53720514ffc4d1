package memapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/watch"
)

// history is how many events a watcher may fall behind before it must list again.
const history = 1 << 17

// An object is a pointer to an API struct.
type object[T any] interface {
	*T
	metav1.Object
	runtime.Object
}

// A store holds one kind of object. Objects are never changed once stored, and are handed out without copying.
type store[T any, P object[T]] struct {
	resource schema.GroupResource
	client   *Client

	mu      sync.Mutex
	changed *sync.Cond
	objects map[types.NamespacedName]P
	// events[i] made the version dropped+i+1.
	events  []watch.Event
	dropped int
	// read is set once it has been listed or watched.
	read bool
	// followers are called with the lock held.
	followers []follower
	// after, if set, is called without the lock after each write.
	after func(o P, deleted bool)
}

type follower struct {
	ctx context.Context
	f   func(object runtime.Object, deleted bool)
}

func (s *store[T, P]) follow(ctx context.Context, f func(object runtime.Object, deleted bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// UIDs are numbered in the order of creation.
	for _, o := range slices.SortedFunc(maps.Values(s.objects), func(a, b P) int {
		return cmp.Or(len(a.GetUID())-len(b.GetUID()), cmp.Compare(a.GetUID(), b.GetUID()))
	}) {
		f(o, false)
	}
	s.followers = append(slices.DeleteFunc(s.followers, func(old follower) bool { return old.ctx.Err() != nil }), follower{ctx, f})
}

func newStore[T any, P object[T]](client *Client, resource string) *store[T, P] {
	s := &store[T, P]{client: client, resource: schema.GroupResource{Resource: resource}, objects: map[types.NamespacedName]P{}}
	s.changed = sync.NewCond(&s.mu)
	return s
}

func (s *store[T, P]) version() int { return s.dropped + len(s.events) }

func (s *store[T, P]) commit(kind watch.EventType, o P) {
	o.SetResourceVersion(strconv.Itoa(s.version() + 1))
	key := types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
	if s.objects[key] = o; kind == watch.Deleted {
		delete(s.objects, key)
	}
	// Followers need no history, and keeping it would double the collector's work in a long replay.
	if len(s.followers) > 0 && !s.read {
		s.events, s.dropped = nil, s.version()+1
	} else if s.events = append(s.events, watch.Event{Type: kind, Object: o}); len(s.events) >= 2*history {
		s.events, s.dropped = slices.Clone(s.events[history:]), s.dropped+history
	}
	s.changed.Broadcast()
	for _, follower := range s.followers {
		if follower.ctx.Err() == nil {
			follower.f(o, kind == watch.Deleted)
		}
	}
}

func (s *store[T, P]) create(o P, finish func(P)) (created P, err error) {
	defer func() {
		if err == nil && s.after != nil {
			s.after(created, false)
		}
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.GetName() == "" && o.GetGenerateName() != "" {
		o.SetName(fmt.Sprintf("%s%05d", o.GetGenerateName(), s.version()))
	}
	if s.objects[types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}] != nil {
		return nil, apierrors.NewAlreadyExists(s.resource, o.GetName())
	}
	o.SetUID(types.UID(fmt.Sprintf("%s-%d", s.resource.Resource, s.version())))
	o.SetCreationTimestamp(metav1.NewTime(s.client.Now()))
	if finish != nil {
		finish(o)
	}
	s.commit(watch.Added, o)
	return o, nil
}

// peek returns the stored object itself, or nil.
func (s *store[T, P]) peek(namespace, name string) P {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[types.NamespacedName{Namespace: namespace, Name: name}]
}

func (s *store[T, P]) get(namespace, name string) (P, error) {
	if o := s.peek(namespace, name); o != nil {
		return o.DeepCopyObject().(P), nil
	}
	return nil, apierrors.NewNotFound(s.resource, name)
}

// change gives edit a shallow copy of an object, and commits that. If edit leaves another resource version in
// it, the change is a conflict.
func (s *store[T, P]) change(namespace, name string, edit func(P) (watch.EventType, error)) (changed P, err error) {
	var kind watch.EventType
	defer func() {
		if err == nil && s.after != nil {
			s.after(changed, kind == watch.Deleted)
		}
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.objects[types.NamespacedName{Namespace: namespace, Name: name}]
	if old == nil {
		return nil, apierrors.NewNotFound(s.resource, name)
	}
	updated := P(new(T))
	*updated = *old
	kind, err = edit(updated)
	if err != nil {
		return nil, err
	}
	if version := updated.GetResourceVersion(); version != "" && version != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(s.resource, name, errors.New("the object has been modified"))
	}
	updated.SetUID(old.GetUID())
	s.commit(kind, updated)
	return updated, nil
}

func (s *store[T, P]) update(o P) (P, error) {
	return s.change(o.GetNamespace(), o.GetName(), func(stored P) (watch.EventType, error) {
		*stored = *o.DeepCopyObject().(P)
		return watch.Modified, nil
	})
}

// applyPatch replaces an object with its patched copy. The merge patches that Inlay sends touch no list, so they
// mean the same as strategic ones.
func applyPatch[T any](o *T, patch []byte) error {
	original, err := json.Marshal(o)
	if err != nil {
		return err
	}
	var result T
	patched, err := strategicpatch.StrategicMergePatch(original, patch, &result)
	if err == nil {
		err = json.Unmarshal(patched, &result)
	}
	*o = result
	return err
}

// list returns the objects that keep accepts, in the order of their names.
func (s *store[T, P]) list(keep func(P) bool) ([]T, metav1.ListMeta) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read = true
	items := make([]T, 0, len(s.objects))
	for _, key := range slices.SortedFunc(maps.Keys(s.objects), compareKeys) {
		if keep(s.objects[key]) {
			items = append(items, *s.objects[key])
		}
	}
	return items, metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version())}
}

// watch sends the events after a version, for as long as the receiver takes. An object that keep stops accepting
// is sent as deleted.
func (s *store[T, P]) watch(ctx context.Context, options metav1.ListOptions, keep func(P) bool) (watch.Interface, error) {
	next, err := strconv.Atoi(options.ResourceVersion)
	if err != nil {
		return nil, apierrors.NewBadRequest("watch from the resource version of a list")
	}
	s.mu.Lock()
	s.read = true
	s.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	w := watcher{make(chan watch.Event, 256), cancel}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Broadcast()
	})
	go func() {
		defer close(w.events)
		for ctx.Err() == nil {
			events := s.await(ctx, next)
			for _, event := range events {
				if o, ok := event.Object.(P); ok && !keep(o) {
					event.Type = watch.Deleted
				}
				select {
				case w.events <- event:
				case <-ctx.Done():
				}
				if event.Type == watch.Error {
					return
				}
			}
			next += len(events)
		}
	}()
	return w, nil
}

func (s *store[T, P]) await(ctx context.Context, after int) []watch.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.version() <= after && ctx.Err() == nil {
		s.changed.Wait()
	}
	if after < s.dropped {
		return []watch.Event{{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old resource version").ErrStatus}}
	}
	return s.events[min(after-s.dropped, len(s.events)):]
}

type watcher struct {
	events chan watch.Event
	stop   context.CancelFunc
}

func (w watcher) Stop() { w.stop() }

func (w watcher) ResultChan() <-chan watch.Event { return w.events }
