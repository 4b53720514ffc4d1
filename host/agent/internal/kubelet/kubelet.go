// Package kubelet speaks to the kubelet: as a device plugin for each resource, as a DRA driver, and as a reader of
// pods' resources. It also asks the kubelet's container runtime how it is set up.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/inlay-scheduler/inlay/internal/notify"
)

const callTimeout, recheck = 10 * time.Second, time.Second

// A kubelet that starts fails the pods that it admits before the plugin is back, so the first retries are quick.
var connectBackoff = wait.Backoff{Duration: 5 * time.Millisecond, Factor: 2, Cap: recheck, Steps: math.MaxInt}

// An Origin says who asks. Session changes whenever the kubelet may have restarted.
type Origin struct {
	Resource corev1.ResourceName
	Session  int
}

// An Allocator answers for one container.
type Allocator interface {
	// Prefer advises which slots to take.
	Prefer(Origin, *pluginapi.ContainerPreferredAllocationRequest) []string
	Allocate(ctx context.Context, from Origin, slots []string) (*pluginapi.ContainerAllocateResponse, error)
}

// Plugins keeps a device plugin registered for each resource.
type Plugins struct {
	root      string
	allocator Allocator
	changed   func()
	woken     notify.Bell
	lost      atomic.Bool
	tried     chan struct{}

	mu      sync.Mutex
	plugins map[corev1.ResourceName]*plugin
	// retired are those that Run has yet to stop.
	retired []*plugin
}

// New returns plugins for the kubelet with that root folder. They call changed when Lost or Saved has.
func New(root string, allocator Allocator, changed func()) *Plugins {
	return &Plugins{
		root: root, allocator: allocator, changed: changed,
		woken: notify.New(), tried: make(chan struct{}), plugins: map[corev1.ResourceName]*plugin{},
	}
}

func pluginDir(root string) string { return filepath.Join(root, "device-plugins") }

// Lost reports whether a kubelet that was there is gone.
func (ps *Plugins) Lost() bool { return ps.lost.Load() }

// Tried is closed once Run has made its first attempt to register.
func (ps *Plugins) Tried() <-chan struct{} { return ps.tried }

// Offer replaces the slots of all resources.
func (ps *Plugins) Offer(offers map[corev1.ResourceName][]*pluginapi.Device) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for resource := range offers {
		if ps.plugins[resource] == nil {
			ps.plugins[resource] = &plugin{owner: ps, resource: resource, stop: func() {}, replaced: make(chan struct{})}
			ps.woken.Ring()
		}
	}
	for resource, p := range ps.plugins {
		p.offer(offers[resource])
	}
}

// Retire ends the plugin for a resource, if there is one.
func (ps *Plugins) Retire(resource corev1.ResourceName) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.plugins[resource]; p != nil {
		delete(ps.plugins, resource)
		ps.retired = append(ps.retired, p)
		ps.woken.Ring()
	}
}

func (ps *Plugins) stopRetired(ctx context.Context) {
	ps.mu.Lock()
	retired := ps.retired
	ps.retired = nil
	ps.mu.Unlock()
	for _, p := range retired {
		p.stop()
		// A listing makes the kubelet forget ended pods' slots. While it has any, it starts no container that names the
		// resource unless a plugin is there, even if a claim serves the container.
		_, _ = podResources(ctx, ps.root)
	}
}

func (ps *Plugins) all() []*plugin {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Collect(maps.Values(ps.plugins))
}

// Run serves until ctx ends.
func (ps *Plugins) Run(ctx context.Context) {
	log := klog.FromContext(ctx)
	var files <-chan fsnotify.Event
	var overflows <-chan error
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		log.Error(err, "Cannot watch the kubelet's folder; looking every second instead")
	} else {
		defer watcher.Close()
		files, overflows = watcher.Events, watcher.Errors
	}
	defer func() {
		ps.stopRetired(ctx)
		for _, p := range ps.all() {
			p.stop()
		}
	}()
	var seen, failing bool
	tried := sync.OnceFunc(func() { close(ps.tried) })
	for backoff := connectBackoff; ; {
		if watcher != nil && len(watcher.WatchList()) == 0 {
			_ = watcher.Add(pluginDir(ps.root)) // If the folder is not there yet, connect says so.
		}
		ps.stopRetired(ctx)
		var failures []error
		plugins := ps.all()
		for _, p := range plugins {
			if err := p.connect(ctx); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", p.resource, err))
			}
		}
		// One resource that the kubelet refuses does not make the others useless.
		reached := len(failures) < len(plugins)
		if seen = seen || reached; ps.lost.Swap(seen && !reached) != (seen && !reached) {
			ps.changed()
		}
		tried()
		if len(failures) > 0 && !failing && ctx.Err() == nil {
			log.Error(errors.Join(failures...), "Not registered with the kubelet; trying again until it answers. Is --kubelet-dir right?")
		}
		delay := recheck
		if failing = len(failures) > 0; failing {
			delay = backoff.Step()
		}
		for timeout, waiting := time.After(delay), true; waiting; {
			waiting = false
			select {
			case <-ctx.Done():
				return
			case <-timeout:
			case <-ps.woken:
				backoff = connectBackoff
			case <-overflows:
			case event := <-files:
				if filepath.Base(event.Name) == checkpointFile {
					ps.changed()
				}
				if waiting = filepath.Base(event.Name) != "kubelet.sock"; !waiting {
					backoff = connectBackoff
				}
			}
		}
	}
}

func call(ctx context.Context, socket string, do func(context.Context, *grpc.ClientConn) error) error {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	connection, err := grpc.NewClient("passthrough:///localhost", grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return do(ctx, connection)
}
