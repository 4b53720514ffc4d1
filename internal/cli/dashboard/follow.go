package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/inlay-scheduler/inlay/internal/kube/relay"
)

var errNoAnswer = errors.New("the API server does not answer")

// An api is all that the dashboard does with a resource.
type api[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type object interface {
	runtime.Object
	metav1.Object
}

// A feed keeps a small record of each of a resource's objects, which is worked out once for each version.
type feed[Record any] struct {
	what string
	// custom is set if the cluster may lack the resource.
	custom bool
	// changes counts whatever makes a page out of date.
	changes *atomic.Uint64

	mu      sync.Mutex
	records map[cache.ObjectName]Record
	synced  bool
	failure error
}

func (f *feed[Record]) init(what string, changes *atomic.Uint64) *feed[Record] {
	f.what, f.changes, f.records = what, changes, map[cache.ObjectName]Record{}
	return f
}

// entry is what the informer stores in an object's place.
type entry[Record any] struct {
	metav1.ObjectMeta
	record Record
}

// follow fills a feed until ctx ends. The client is asked only whether it can stream a list.
func follow[Object object, List runtime.Object, Record, Client any](
	ctx context.Context, f *feed[Record], client Client, from api[List], example Object, read func(Object) Record,
) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := from.List(ctx, options)
			f.fail(err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			watcher, err := from.Watch(ctx, options)
			// The client hands out an empty watch in place of a timeout or a closed connection.
			if reflect.TypeOf(watcher) == reflect.TypeOf(watch.NewEmptyWatch()) {
				err = errNoAnswer
			}
			if f.fail(err); err != nil {
				return nil, err
			}
			return relay.Watch(watcher, f.see, func() {}), nil
		},
	}
	set := func(item any) {
		e := item.(*entry[Record])
		f.change(func() { f.records[cache.MetaObjectToName(e)] = e.record })
	}
	informer := cache.NewSharedInformer(cache.ToListWatcherWithWatchListSemantics(source, client), example, 0)
	// These fail only once the informer has started.
	_ = informer.SetWatchErrorHandler(func(*cache.Reflector, error) {})
	_ = informer.SetTransform(func(item any) (any, error) {
		if object, whole := item.(Object); whole {
			meta := metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName(), ResourceVersion: object.GetResourceVersion()}
			return &entry[Record]{meta, read(object)}, nil
		}
		return item, nil
	})
	handler, _ := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: set, UpdateFunc: func(_, item any) { set(item) },
		DeleteFunc: func(item any) {
			if name, err := cache.DeletionHandlingObjectToName(item); err == nil {
				f.change(func() { delete(f.records, name) })
			}
		},
	})
	go informer.RunWithContext(ctx)
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
			f.change(func() { f.synced = true })
		}
	}()
}

// see notes a watch that ends in an error, after which an informer waits up to a minute before it lists again.
func (f *feed[Record]) see(event watch.Event) (keep bool) {
	if event.Type == watch.Error {
		f.fail(apierrors.FromObject(event.Object))
	}
	return true
}

// fail records how the last request ended, which may be well.
func (f *feed[Record]) fail(err error) { f.change(func() { f.failure = err }) }

func (f *feed[Record]) change(apply func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	apply()
	f.changes.Add(1)
}

// read returns the records, and tells the page if they are not the cluster's present state.
func (f *feed[Record]) read(s *status) []Record {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.custom && apierrors.IsNotFound(f.failure): // The cluster does not serve the kind, and so has none.
		return nil
	case f.failure != nil:
		cause := f.failure
		if request, is := errors.AsType[*url.Error](cause); is {
			cause = request.Err // The address, with its long query, would bury it.
		}
		s.Failing, s.Problems = true, append(s.Problems, clip(fmt.Sprintf("Cannot read %s: %v", f.what, cause)))
		if !f.synced {
			s.Unread = append(s.Unread, f.what)
		}
	case !f.synced:
		s.Loading = true
	}
	records := make([]Record, 0, len(f.records))
	for _, record := range f.records {
		records = append(records, record)
	}
	return records
}
