package roster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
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
	"github.com/inlay-scheduler/inlay/internal/oci"
	"github.com/inlay-scheduler/inlay/internal/pluginfile"
)

const (
	// startPatience is how long the first pod waits for the resources' modules.
	startPatience = time.Minute
	// A pull is tried again for as long as the resource asks for it.
	firstRetry, longestRetry = time.Second, time.Minute
	statusInterval           = 2 * time.Second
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

// Follow loads the modules that Plugins name. Its result is true once each that exists has had one try, so that no
// pod is scheduled without a policy that was in force before a restart.
func (r *Roster) Follow(client custom.Client, secrets typedcore.SecretsGetter) cache.InformerSynced {
	listed := custom.Follow(r.ctx, client, Resource, custom.Handler[Plugin]{
		Set:    func(p *Plugin, malformed error) { r.setResource(p, malformed, secrets) },
		Remove: func(_, name string) { r.removeResource(name) },
	})
	started := time.Now()
	return func() bool {
		if !listed() {
			return false
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		return time.Since(started) > startPatience || !slices.ContainsFunc(r.entries, func(e *entry) bool { return e.loading })
	}
}

func (r *Roster) resource(name string) int {
	return slices.IndexFunc(r.entries, func(e *entry) bool { return e.origin == fromResource && e.name == name })
}

func (r *Roster) setResource(p *Plugin, malformed error, secrets typedcore.SecretsGetter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	specs := []Spec{p.Spec}
	i := r.resource(p.Name)
	if i < 0 {
		i, r.entries = len(r.entries), append(r.entries, newEntry(fromResource, p.Name))
		var lastGood Spec
		if json.Unmarshal([]byte(p.Status.LastGood), &lastGood) == nil && lastGood.String() != p.Spec.String() {
			specs = []Spec{lastGood, p.Spec}
		}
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
	if err := errors.Join(malformed, p.Spec.Validate()); err != nil {
		e.loading = false
		r.complain(e, err)
		return
	}
	e.loading = true
	r.changed.Ring()
	go func() {
		for i, spec := range specs {
			r.fetch(ctx, e, spec, secrets, i == len(specs)-1)
		}
	}()
}

func (r *Roster) removeResource(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := r.resource(name); i >= 0 && !r.closed {
		r.entries[i].cancel()
		r.entries = slices.Delete(r.entries, i, i+1)
		r.settle()
	}
}

// fetch offers an entry the version that a spec asks for. It gives up on an earlier spec at the first failure.
func (r *Roster) fetch(ctx context.Context, e *entry, spec Spec, secrets typedcore.SecretsGetter, latest bool) {
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		wasm, err := r.pull(ctx, spec, secrets)
		if err == nil {
			_, digest, _ := strings.Cut(spec.Image, "@")
			v := &version{read: func() ([]byte, error) { return wasm, nil }, settings: spec.Settings, spec: spec.String(), digest: digest}
			if spec.Config != nil {
				v.config = spec.Config.Raw
			}
			r.offer(ctx, e, v, r.load(v), latest)
			return
		}
		if r.offer(ctx, e, nil, err, latest); !latest {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// pull does not mind a secret that cannot be read as long as the module is in the cache, or public.
func (r *Roster) pull(ctx context.Context, spec Spec, secrets typedcore.SecretsGetter) ([]byte, error) {
	request := oci.Request{Reference: spec.Image, PlainHTTP: spec.PlainHTTP}
	var unread error
	for _, name := range spec.PullSecrets {
		secret, err := secrets.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err == nil && secret.Data[corev1.DockerConfigJsonKey] == nil {
			err = fmt.Errorf("it has no key %s", corev1.DockerConfigJsonKey)
		}
		if err != nil {
			unread = fmt.Errorf("pull secret %s/%s: %w", name.Namespace, name.Name, err)
			continue
		}
		request.DockerConfigs = append(request.DockerConfigs, secret.Data[corev1.DockerConfigJsonKey])
	}
	wasm, err := oci.Puller{CacheDir: r.options.CacheDir}.Pull(ctx, request)
	if err != nil && unread != nil {
		err = fmt.Errorf("%w; %w", unread, err)
	}
	return wasm, err
}

// Publish keeps the resources' status true until ctx ends. It is for the leader.
func (r *Roster) Publish(ctx context.Context, client custom.Client) {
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

func (r *Roster) outdated() map[string]Status {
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
