// Package podhook is HAMi's pod webhook: it gives pods that want cards their defaults and hands them to Inlay.
package podhook

import (
	"context"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podspec"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// A Checker answers the API server.
type Checker struct {
	Rules *Rules
	// Quotas gives all quotas, with labels and namespaces that are a moment old.
	Quotas func(context.Context) (*elasticquota.Index, error)
	// ResourceQuotas may be nil, which leaves them to the scheduler.
	ResourceQuotas *ResourceQuotas
	// FailClosed refuses pods that want cards, or have claims, during an outage.
	FailClosed bool
}

// Hooks returns the webhook, at HAMi's path.
func (c *Checker) Hooks() []hooks.Hook {
	when := c.Rules.Names("object", corev1.DefaultSchedulerName)
	if !c.Rules.QuotaPods && !slices.ContainsFunc(c.Rules.Vendors, func(v *hami.Vendor) bool { return v.OverwriteEnv }) {
		statesRunTime := hooks.All(c.Rules.Names("object"), hooks.Entry("object", "annotations", podgroup.RunTimeKey)+" != ''")
		when = hooks.All(when, hooks.Any(c.Rules.Reserves("object"), HasClaims("object"), statesRunTime))
	}
	if !c.Rules.QuotaPods {
		when = hooks.All(hooks.Entry("object", "labels", hami.WebhookLabel)+" != '"+hami.WebhookIgnore+"'", when)
	}
	strict := hooks.Never
	if c.FailClosed {
		strict = hooks.All(c.Rules.OutsideSystem(), hooks.Any(c.Rules.Reserves("object"), HasClaims("object")))
	}
	return []hooks.Hook{{
		Name: "pod.inlay.dev", Path: "/webhook", Mutating: true,
		Resource: corev1.SchemeGroupVersion.WithResource("pods"), Operations: []registrationv1.OperationType{registrationv1.Create},
		Namespaces: NotOptedOut(), When: hooks.Fixed(when), Strict: strict, Handler: c.handle,
	}}
}

// NotOptedOut selects the namespaces without HAMi's label for being left alone.
func NotOptedOut() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: hami.WebhookLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{hami.WebhookIgnore}},
	}}
}

func (c *Checker) handle(ctx context.Context, request admission.Request) admission.Response {
	var t *podspec.Template
	if err := json.Unmarshal(request.Object.Raw, &t); err != nil || t == nil {
		return hooks.Unreadable(err)
	} else if t.Err != nil {
		return hooks.Unreadable(t.Err)
	}
	t.Pod.Namespace = request.Namespace
	warnings, err := c.admit(ctx, t.Pod)
	response := hooks.Answer(err).WithWarnings(warnings...)
	if err == nil {
		response.Patches = t.Patch("")
	}
	return response
}

func (c *Checker) admit(ctx context.Context, pod *corev1.Pod) (warnings []string, err error) {
	var index *elasticquota.Index
	if c.Rules.QuotaPods {
		if index, err = c.Quotas(ctx); err != nil {
			return nil, hooks.Failed(err)
		}
	}
	claimed, err := c.Rules.Claims.Of(ctx, pod.Namespace, pod)
	if err != nil {
		return nil, hooks.Failed(err)
	}
	warnings, err = c.Rules.Apply(pod, claimed, index)
	if err != nil || c.ResourceQuotas == nil || !c.Rules.Serves(pod) || pod.Labels[hami.WebhookLabel] == hami.WebhookIgnore {
		return warnings, err
	}
	return warnings, c.ResourceQuotas.check(ctx, pod)
}
