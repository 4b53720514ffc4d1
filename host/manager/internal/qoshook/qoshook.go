// Package qoshook is the admission of Crane's NodeQOS, PodQOS and AvoidanceAction.
package qoshook

import (
	"context"
	"encoding/json"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/internal/apis/crane"
)

// Hooks returns the webhooks, at Crane's paths. They read actions live, since one file may create an action and
// then a rule that names it.
func Hooks(live client.Reader) (all []hooks.Hook) {
	for _, kind := range []string{crane.ActionKind, crane.NodeKind, crane.PodKind} {
		word := strings.ToLower(kind)
		all = append(all, hooks.Hook{
			Name: word + ".inlay.dev", Path: "/validate-ensurance-crane-io-v1alpha1-" + word,
			Resource: crane.Resources[kind], Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
			// A finalizer can then be taken off an object that was stored before the webhook was there.
			When: hooks.Fixed("request.operation != 'UPDATE' || object.?spec.orValue({}) != oldObject.?spec.orValue({})"),
			Handler: func(ctx context.Context, request admission.Request) admission.Response {
				return check(ctx, live, kind, request.Object.Raw)
			},
		})
	}
	return all
}

func check(ctx context.Context, live client.Reader, kind string, object []byte) admission.Response {
	var form *struct {
		Spec struct{} `json:"spec"`
	}
	if err := json.Unmarshal(object, &form); err != nil || form == nil {
		return hooks.Unreadable(err)
	}
	var actions []string
	if kind != crane.ActionKind {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(crane.Version.WithKind(crane.ActionKind + "List"))
		if err := live.List(ctx, list); err != nil {
			return hooks.Answer(hooks.Failed(err))
		}
		for _, action := range list.Items {
			actions = append(actions, action.Name)
		}
	}
	findings := crane.Check(kind, object, actions)
	return hooks.Answer(findings.Err()).WithWarnings(findings.Warnings...)
}
