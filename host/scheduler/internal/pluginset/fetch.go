package pluginset

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/inlay-scheduler/inlay/internal/wasm/oci"
)

var pullBackoff = wait.Backoff{Duration: time.Second, Factor: 2, Cap: time.Minute, Steps: math.MaxInt}

// A fetcher gets an entry the module that its resource asks for.
type fetcher struct {
	set     *Set
	entry   *entry
	secrets typedcore.SecretsGetter
	spec    Spec
	invalid error
	// lastGood is to run until the spec's module does. It is nil once it has been pulled.
	lastGood *Spec
}

// run tries a failed pull again until ctx ends, and reads the pull secrets anew each time.
func (f *fetcher) run(ctx context.Context) {
	for backoff := pullBackoff; ; {
		lastGoodErr := f.restore(ctx)
		v, pulled, err := f.load(ctx)
		done := pulled && (err == nil || f.lastGood == nil)
		if err != nil {
			err = f.explain(err, lastGoodErr)
		}
		f.set.offer(ctx, f.entry, v, err, true)
		if done {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff.Step()):
		}
	}
}

func (f *fetcher) restore(ctx context.Context) error {
	if f.lastGood == nil {
		return nil
	}
	// The secrets that it names may have been replaced by now.
	v, err := f.pull(ctx, *f.lastGood, slices.Concat(f.spec.PullSecrets, f.lastGood.PullSecrets))
	if err == nil {
		f.lastGood = nil
		f.set.offer(ctx, f.entry, v, f.set.load(v), false)
	}
	return err
}

// load returns the spec's version, and whether there is nothing more to pull for it.
func (f *fetcher) load(ctx context.Context) (v *version, pulled bool, err error) {
	if f.invalid != nil {
		return nil, true, f.invalid
	}
	if v, err = f.pull(ctx, f.spec, f.spec.PullSecrets); err != nil {
		return nil, false, err
	}
	return v, true, f.set.load(v)
}

func (f *fetcher) explain(err, lastGoodErr error) error {
	if lastGoodErr != nil {
		err = fmt.Errorf("%w; its last good version: %w", err, lastGoodErr)
	}
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	if f.entry.missing() {
		return fmt.Errorf("no pod is scheduled until it runs again, is deleted, or has the failurePolicy Ignore: %w", err)
	}
	return err
}

// pull does not mind a secret that cannot be read as long as the module is in the cache, or public.
func (f *fetcher) pull(ctx context.Context, spec Spec, secrets []corev1.SecretReference) (*version, error) {
	request := oci.Request{Reference: spec.Image, PlainHTTP: spec.PlainHTTP}
	var unread error
	for _, name := range secrets {
		secret, err := f.secrets.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err == nil && secret.Data[corev1.DockerConfigJsonKey] == nil {
			err = fmt.Errorf("it has no key %s", corev1.DockerConfigJsonKey)
		}
		if err != nil {
			unread = fmt.Errorf("pull secret %s/%s: %w", name.Namespace, name.Name, err)
			continue
		}
		request.DockerConfigs = append(request.DockerConfigs, secret.Data[corev1.DockerConfigJsonKey])
	}
	wasm, err := oci.Puller{CacheDir: f.set.options.CacheDir}.Pull(ctx, request)
	switch {
	case err != nil && unread != nil:
		return nil, fmt.Errorf("%w; %w", unread, err)
	case err != nil:
		return nil, err
	}
	_, digest, _ := strings.Cut(spec.Image, "@")
	v := &version{read: func() ([]byte, error) { return wasm, nil }, settings: spec.Settings, spec: spec.String(), digest: digest}
	if spec.Config != nil {
		v.config = spec.Config.Raw
	}
	return v, nil
}
