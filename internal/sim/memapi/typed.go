package memapi

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// A Write is a request that would change an object.
type Write struct {
	// Verb is create, update, patch or delete.
	Verb string
	// Status is set for a write to the status.
	Status          bool
	Namespace, Name string
}

// A kind is a store with the API server's rules for finalizers and preconditions. L is its list.
type kind[T any, P object[T], L any] struct {
	*store[T, P]
	newList func([]T, metav1.ListMeta) *L
	// The others are optional. admit changes or refuses an object that is about to be stored; old is nil for a new one.
	admit  func(old, o P, ofStatus bool) error
	fields func(P) fields.Set
	around func(Write, func() error) error
}

// typed is client-go's interface to a kind. A is its apply configuration.
type typed[T any, P object[T], L, A any] struct {
	*kind[T, P, L]
	namespace string
}

// write returns a copy, because callers go on to change what a write returns.
func (t typed[T, P, L, A]) write(verb string, ofStatus bool, name string, f func() (P, error)) (P, error) {
	var stored P
	apply := func() (err error) { stored, err = f(); return err }
	var err error
	if t.around != nil {
		err = t.around(Write{verb, ofStatus, t.namespace, name}, apply)
	} else {
		err = apply()
	}
	if err != nil || stored == nil {
		return new(T), err
	}
	return stored.DeepCopyObject().(P), nil
}

func (t typed[T, P, L, A]) Create(_ context.Context, o P, _ metav1.CreateOptions) (P, error) {
	return t.write("create", false, o.GetName(), func() (P, error) {
		o := o.DeepCopyObject().(P)
		o.SetNamespace(t.namespace)
		if t.admit != nil {
			if err := t.admit(nil, o, false); err != nil {
				return nil, err
			}
		}
		return t.create(o, nil)
	})
}

func (t typed[T, P, L, A]) Update(_ context.Context, o P, _ metav1.UpdateOptions) (P, error) {
	return t.replace("update", false, o.GetName(), func(P) (P, error) { return o.DeepCopyObject().(P), nil })
}

func (t typed[T, P, L, A]) UpdateStatus(_ context.Context, o P, _ metav1.UpdateOptions) (P, error) {
	return t.replace("update", true, o.GetName(), func(P) (P, error) { return o.DeepCopyObject().(P), nil })
}

func (t typed[T, P, L, A]) Patch(_ context.Context, name string, format types.PatchType, patch []byte, _ metav1.PatchOptions, subresources ...string) (P, error) {
	return t.replace("patch", slices.Contains(subresources, "status"), name, func(old P) (P, error) { return patched(*old, format, patch) })
}

func patched[T any](o T, format types.PatchType, patch []byte) (*T, error) {
	if format == types.StrategicMergePatchType {
		return &o, applyPatch(&o, patch)
	}
	encoded, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	if format == types.JSONPatchType {
		var steps jsonpatch.Patch
		if steps, err = jsonpatch.DecodePatch(patch); err == nil {
			encoded, err = steps.Apply(encoded)
		}
	} else {
		encoded, err = jsonpatch.MergePatch(encoded, patch)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	result := new(T)
	return result, json.Unmarshal(encoded, result)
}

func (t typed[T, P, L, A]) replace(verb string, ofStatus bool, name string, next func(old P) (P, error)) (P, error) {
	return t.write(verb, ofStatus, name, func() (P, error) {
		return t.change(t.namespace, name, func(stored P) (watch.EventType, error) {
			o, err := next(stored)
			if err != nil {
				return "", err
			}
			if err := t.require(stored, o.GetUID(), o.GetResourceVersion()); err != nil {
				return "", err
			}
			o.SetNamespace(t.namespace)
			o.SetCreationTimestamp(stored.GetCreationTimestamp())
			o.SetDeletionTimestamp(stored.GetDeletionTimestamp())
			if t.admit != nil {
				if err := t.admit(stored, o, ofStatus); err != nil {
					return "", err
				}
			}
			*stored = *o
			return outcome(stored), nil
		})
	})
}

// require checks preconditions, of which an empty one always holds.
func (k *kind[T, P, L]) require(stored P, uid types.UID, version string) error {
	if uid != "" && uid != stored.GetUID() || version != "" && version != stored.GetResourceVersion() {
		return apierrors.NewConflict(k.resource, stored.GetName(), errors.New("the object has been modified or replaced"))
	}
	return nil
}

// outcome says whether a changed object stays: one that was deleted goes with its last finalizer.
func outcome(o metav1.Object) watch.EventType {
	if o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		return watch.Deleted
	}
	return watch.Modified
}

func (k *kind[T, P, L]) remove(namespace, name string, uid types.UID, version string) (P, error) {
	return k.change(namespace, name, func(o P) (watch.EventType, error) {
		if o.GetDeletionTimestamp() == nil {
			o.SetDeletionTimestamp(new(metav1.NewTime(k.client.Now())))
		}
		return outcome(o), k.require(o, uid, version)
	})
}

func (t typed[T, P, L, A]) Delete(_ context.Context, name string, options metav1.DeleteOptions) error {
	var uid types.UID
	var version string
	if p := options.Preconditions; p != nil && p.UID != nil {
		uid = *p.UID
	}
	if p := options.Preconditions; p != nil && p.ResourceVersion != nil {
		version = *p.ResourceVersion
	}
	_, err := t.write("delete", false, name, func() (P, error) { return t.remove(t.namespace, name, uid, version) })
	return err
}

func (t typed[T, P, L, A]) Get(_ context.Context, name string, _ metav1.GetOptions) (P, error) {
	return t.get(t.namespace, name)
}

func (t typed[T, P, L, A]) selector(options metav1.ListOptions) (func(P) bool, error) {
	byLabel, labelErr := labels.Parse(options.LabelSelector)
	byField, fieldErr := fields.ParseSelector(options.FieldSelector)
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return func(o P) bool {
		return (t.namespace == "" || o.GetNamespace() == t.namespace) && byLabel.Matches(labels.Set(o.GetLabels())) &&
			(byField.Empty() || t.fields != nil && byField.Matches(t.fields(o)))
	}, nil
}

func (t typed[T, P, L, A]) List(_ context.Context, options metav1.ListOptions) (*L, error) {
	keep, err := t.selector(options)
	if err != nil {
		return nil, err
	}
	return t.newList(t.list(keep)), nil
}

func (t typed[T, P, L, A]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	keep, err := t.selector(options)
	if err != nil {
		return nil, err
	}
	return t.client.watch(t.resource.Resource, func() (watch.Interface, error) { return t.watch(ctx, options, keep) })
}

func (t typed[T, P, L, A]) DeleteCollection(context.Context, metav1.DeleteOptions, metav1.ListOptions) error {
	return apierrors.NewMethodNotSupported(t.resource, "deletecollection")
}

func (t typed[T, P, L, A]) Apply(context.Context, *A, metav1.ApplyOptions) (P, error) {
	return nil, apierrors.NewMethodNotSupported(t.resource, "apply")
}

func (t typed[T, P, L, A]) ApplyStatus(context.Context, *A, metav1.ApplyOptions) (P, error) {
	return nil, apierrors.NewMethodNotSupported(t.resource, "apply")
}
