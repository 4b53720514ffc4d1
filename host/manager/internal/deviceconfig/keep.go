package deviceconfig

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// written is an object's field as it was sent, and as the API server stored it with its defaults.
type written struct{ sent, stored any }

// keep makes stored, which may be nil, have want's field, labels and controller, and returns the result. The field is
// replaced whole: applying it would leave in place what somebody else has added.
func (p *pass) keep(ctx context.Context, want, stored *unstructured.Unstructured, field string) (*unstructured.Unstructured, error) {
	next, err := want.DeepCopy(), error(nil)
	if stored == nil {
		err = p.live.Create(ctx, next)
	} else {
		next = stored.DeepCopy()
		next.SetLabels(labels.Merge(stored.GetLabels(), want.GetLabels()))
		if owners := want.GetOwnerReferences(); len(owners) > 0 && !reflect.DeepEqual(metav1.GetControllerOf(stored), &owners[0]) {
			next.SetOwnerReferences(append(owners, slices.DeleteFunc(stored.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
				return owner.UID == owners[0].UID || owner.Controller != nil && *owner.Controller
			})...))
		}
		if !reflect.DeepEqual(next, stored) || !reflect.DeepEqual(p.remembered[stored.GetUID()], written{want.Object[field], stored.Object[field]}) {
			next.Object[field] = want.Object[field]
			err = p.live.Update(ctx, next)
		}
	}
	if err != nil {
		return stored, fmt.Errorf("writing %s %s: %w", want.GetKind(), client.ObjectKeyFromObject(want), err)
	}
	p.written[next.GetUID()] = written{want.Object[field], next.Object[field]}
	return next, nil
}

func (p *pass) remove(ctx context.Context, object client.Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	uid := object.GetUID()
	return client.IgnoreNotFound(p.live.Delete(ctx, object, client.Preconditions{UID: &uid}, client.PropagationPolicy(metav1.DeletePropagationBackground)))
}

// fields returns a struct as JSON would have it.
func fields[T any](value *T) map[string]any {
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(value) // API types always convert.
	return content
}

func untyped[T any](value *T, kind schema.GroupVersionKind) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: fields(value)}
	object.SetGroupVersionKind(kind)
	return object
}
