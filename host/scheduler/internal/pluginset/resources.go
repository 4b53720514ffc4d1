package pluginset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/custom"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
)

const (
	// startPatience is how long the first pod waits for the modules of resources that were not in force.
	startPatience  = time.Minute
	statusInterval = 2 * time.Second
)

// Resource is where the API serves Plugins.
var Resource = schema.GroupVersionResource{Group: "inlay.dev", Version: "v1alpha1", Resource: "plugins"}

// A Plugin is the cluster-scoped resource that names a module in a registry.
type Plugin struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec is what a Plugin asks for.
type Spec struct {
	Image               string                   `json:"image"`
	PlainHTTP           bool                     `json:"plainHTTP,omitempty"`
	PullSecrets         []corev1.SecretReference `json:"pullSecrets,omitempty"`
	Config              *runtime.RawExtension    `json:"config,omitempty"`
	pluginfile.Settings `json:",inline"`
}

func (s Spec) String() string {
	text, _ := json.Marshal(s) // It has been decoded from JSON.
	return string(text)
}

// Follow loads the modules that Plugins name. Its result is true once each that exists has had one try and none is
// Missing, so that no pod is scheduled without a policy that was in force before a restart.
func (r *Set) Follow(client custom.Client, secrets typedcore.SecretsGetter) cache.InformerSynced {
	listed := custom.Follow(r.ctx, client, Resource, custom.Handler[Plugin]{
		Set:    func(p *Plugin, malformed error) { r.setResource(p, malformed, secrets) },
		Remove: func(_, name string) { r.removeResource(name) },
	})
	started := time.Now()
	return func() bool {
		if !listed() || r.Missing() != nil {
			return false
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		return time.Since(started) > startPatience || !slices.ContainsFunc(r.entries, func(e *entry) bool { return e.loading })
	}
}

// Missing names a Plugin that another scheduler has run, that pods may not go without, and that this one has yet to load.
func (r *Set) Missing() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.entries, (*entry).missing); i >= 0 {
		return fmt.Errorf("the Plugin %s was in force, and is not loaded yet", r.entries[i].name)
	}
	return nil
}

func (e *entry) missing() bool {
	lastGood := e.lastGood()
	return lastGood != nil && !lastGood.Shadow && !e.resource.Spec.Shadow && e.resource.Spec.FailurePolicy != pluginfile.Ignore
}

// lastGood returns the spec that a resource's status records, unless this scheduler runs a version of it or has
// dismissed one.
func (e *entry) lastGood() *Spec {
	var spec Spec
	if e.origin != fromResource || e.current != nil || e.displaced || json.Unmarshal([]byte(e.resource.Status.LastGood), &spec) != nil {
		return nil
	}
	return &spec
}

func (r *Set) resource(name string) int {
	return slices.IndexFunc(r.entries, func(e *entry) bool { return e.origin == fromResource && e.name == name })
}

func (r *Set) setResource(p *Plugin, malformed error, secrets typedcore.SecretsGetter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := r.resource(p.Name)
	if i < 0 {
		i, r.entries = len(r.entries), append(r.entries, newEntry(fromResource, p.Name))
	}
	e := r.entries[i]
	old := e.resource
	if e.resource = p; old != nil && old.Spec.String() == p.Spec.String() {
		r.changed.Ring()
		return
	}
	if old != nil {
		e.cancel()
	}
	var ctx context.Context
	ctx, e.cancel = context.WithCancel(r.ctx)
	e.loading = true
	r.changed.Ring()
	f := fetcher{set: r, entry: e, secrets: secrets, spec: p.Spec, invalid: errors.Join(malformed, p.Spec.Validate())}
	if lastGood := e.lastGood(); lastGood != nil && lastGood.String() != p.Spec.String() {
		f.lastGood = lastGood
	}
	go f.run(ctx)
}

func (r *Set) removeResource(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := r.resource(name); i >= 0 && !r.closed {
		r.entries[i].cancel()
		r.entries = slices.Delete(r.entries, i, i+1)
		r.settle()
	}
}

// Publish keeps the resources' status true until ctx ends. It is for the leader.
func (r *Set) Publish(ctx context.Context, client custom.Client) {
	const rest = 100 * time.Millisecond
	for complaint := ""; ; time.Sleep(rest) {
		for name, status := range r.outdated() {
			patch, _ := json.Marshal(map[string]Status{"status": status}) // Strings and numbers always encode.
			_, err := client.Resource(Resource).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
			if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && err.Error() != complaint {
				complaint = err.Error()
				r.logger.Error(err, "Cannot write a Plugin's status; trying again", "name", name)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		case <-time.After(statusInterval):
		}
	}
}

func (r *Set) outdated() map[string]Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	statuses := map[string]Status{}
	for _, e := range r.entries {
		if e.origin != fromResource || r.closed {
			continue
		}
		status, written := r.status(e), e.resource.Status
		if status.ObservedGeneration = e.resource.Generation; e.current == nil {
			status.LastGood = written.LastGood
		}
		// A shadow's counts change with every pod.
		if status.Shadow != nil && written.Shadow != nil && time.Since(e.published) < statusInterval {
			written.Shadow = status.Shadow
		}
		if !reflect.DeepEqual(status, written) {
			statuses[e.name], e.published = status, time.Now()
		}
	}
	return statuses
}
