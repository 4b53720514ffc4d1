// Package workloadhook is the admission of Jobs, Deployments, RayJobs and RayServices, by Kaiwo's rules. Every kind
// is read as a list of pod templates, and all else is the same for each. Nothing here writes to the cluster.
package workloadhook

import (
	"context"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/inlay-scheduler/inlay/host/manager/internal/capacity"
	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podhook"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// A Checker answers the API server.
type Checker struct {
	Rules *podhook.Rules
	// Enforce manages every workload that reserves GPUs.
	Enforce bool

	// Quotas gives all quotas, with labels and namespaces that are a moment old.
	Quotas       func(context.Context) (*elasticquota.Index, error)
	Cached, Live client.Reader
	Gates        elasticquota.Gates
	Nodes        *capacity.Nodes
}

// Hooks returns the webhooks, at Kaiwo's paths.
func (c *Checker) Hooks() (all []hooks.Hook) {
	type operations = []registrationv1.OperationType
	const create, update, remove = registrationv1.Create, registrationv1.Update, registrationv1.Delete
	for _, k := range kinds {
		name := strings.ToLower(k.Kind)
		path := fmt.Sprintf("-%s-%s-%s", strings.ReplaceAll(k.Group, ".", "-"), k.Version, name)
		resource := k.GroupVersion().WithResource(name + "s")
		defaulted, validated, strict := c.conditions(k)
		all = append(all, hooks.Hook{
			Name: name + "-defaults.inlay.dev", Path: "/mutate" + path, Mutating: true, Resource: resource, Operations: operations{create, update},
			Namespaces: podhook.NotOptedOut(), When: hooks.Fixed(defaulted), Strict: strict, Handler: k.handler(c.answerDefaults),
		}, hooks.Hook{
			Name: name + ".inlay.dev", Path: "/validate" + path, Resource: resource, Operations: operations{create, update, remove},
			Namespaces: podhook.NotOptedOut(), When: hooks.Fixed(validated), Strict: strict, Handler: k.handler(c.answerValidation),
		})
	}
	return all
}

// conditions is CEL for the requests that each webhook sees, and for those that an outage refuses.
func (c *Checker) conditions(k *kind) (defaulted, validated, strict string) {
	const created, deleted = "request.operation == 'CREATE'", "request.operation == 'DELETE'"
	some := func(condition string) string { return k.templatesOf("object") + ".exists(t, " + condition + ")" }
	label := func(key string) string { return hooks.Entry("object", "labels", key) }
	// Updates of anything else, such as finalizers, are never seen.
	relabelled := hooks.Any(hooks.Differs("labels", append([]string{quotaLabel, queueLabel, maxExecLabel}, identityLabels...)...),
		hooks.Differs("annotations", podgroup.OptInKey, podgroup.TopologyKey))
	edited := hooks.All("!has(object.metadata.deletionTimestamp)", hooks.Any(created, "object.?spec.orValue({}) != oldObject.?spec.orValue({})", relabelled))
	// Only the handler can tell a claim for cards from another, so an outage refuses neither.
	limits := some(c.Rules.Reserves("t"))
	reserves := hooks.Any(limits, some(podhook.HasClaims("t")))
	annotated := func(key string) string { return hooks.Entry("object", "annotations", key) + " != ''" }
	optsIn := hooks.Any(label(managedLabel)+" == 'true'", annotated(podgroup.OptInKey), annotated(podgroup.TopologyKey))

	limited := hooks.All(hooks.Any(k.isLimited("object"), hooks.All("!("+created+")", k.isLimited("oldObject"))),
		hooks.Any(fmt.Sprint(c.Rules.QuotaPods), some(c.Rules.Names("t")), reserves))

	defaulted = hooks.All(edited, hooks.Any(optsIn, hooks.All(fmt.Sprint(c.Enforce), reserves), limited))
	validated = fmt.Sprintf("%s ? %q in oldObject.metadata.?finalizers.orValue([]) : %s", deleted, kaiwoFinalizer,
		hooks.All(edited, hooks.Any(fmt.Sprint(c.Rules.QuotaPods), optsIn, label(quotaLabel)+" != ''", some(c.Rules.Names("t")), reserves)))
	// Scaling and suspending change no template, and so go on.
	strict = hooks.All("!("+deleted+")", c.Rules.OutsideSystem(), limits,
		hooks.Any(created, k.templatesOf("object")+" != "+k.templatesOf("oldObject"), relabelled))
	return defaulted, validated, strict
}

// handler gives answer the workloads of a request, of which a delete has only the old one and a create only the new.
func (k *kind) handler(answer func(ctx context.Context, w, old *workload, user string) admission.Response) admission.HandlerFunc {
	return func(ctx context.Context, request admission.Request) admission.Response {
		old, oldErr := k.decode(request.OldObject.Raw, request.Namespace)
		if request.Operation == admissionv1.Delete {
			if old == nil {
				return hooks.Answer(nil)
			}
			return answer(ctx, nil, old, request.UserInfo.Username)
		}
		w, err := k.decode(request.Object.Raw, request.Namespace)
		if w == nil {
			return hooks.Unreadable(err)
		} else if oldErr != nil {
			return hooks.Unreadable(oldErr)
		}
		return answer(ctx, w, old, request.UserInfo.Username)
	}
}

func (c *Checker) answerDefaults(ctx context.Context, w, old *workload, user string) admission.Response {
	if err := c.findClaims(ctx, w); err != nil || w == nil {
		return hooks.Answer(err)
	}
	c.setRunTime(w, old)
	c.setDefaults(w, old, user)
	return admission.Patched("", w.patch()...)
}

func (c *Checker) answerValidation(ctx context.Context, w, old *workload, _ string) admission.Response {
	if err := c.findClaims(ctx, w); err != nil {
		return hooks.Answer(err)
	}
	warnings, err := c.validate(ctx, w, old)
	return hooks.Answer(err).WithWarnings(warnings...)
}

// findClaims notes what each template's claims ask for. There may be no workload.
func (c *Checker) findClaims(ctx context.Context, w *workload) (err error) {
	if w == nil || len(w.parts) > mostParts {
		return nil
	}
	for _, p := range w.parts {
		p.claimed, err = c.Rules.Claims.Of(ctx, w.Namespace, p.Pod)
		if err != nil {
			return hooks.Failed(err)
		}
	}
	return nil
}
