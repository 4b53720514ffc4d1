package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
)

// A webhook is a mutating or a validating one.
type webhook struct {
	name, configuration string
	client              registrationv1.WebhookClientConfig
	rules               []registrationv1.RuleWithOperations
	policy              *registrationv1.FailurePolicyType
}

func (w webhook) own() bool { return strings.HasSuffix(w.name, ".inlay.dev") }

// names reports whether a rule has the resource. Wildcards are left out: they are those of policy engines.
func (w webhook) names(resource string) bool {
	return slices.ContainsFunc(w.rules, func(rule registrationv1.RuleWithOperations) bool { return slices.Contains(rule.Resources, resource) })
}

// takenOver are the resources whose checks Inlay takes over from Koordinator and Crane, with the value that switches them.
var takenOver = []struct{ resource, value string }{
	{"elasticquotas", "webhooks.quota"}, {"nodeqoss", "webhooks.qos"}, {"avoidanceactions", "webhooks.qos"},
}

func (c *cluster) listWebhooks(ctx context.Context) (all []webhook, err error) {
	api := c.client.AdmissionregistrationV1()
	mutating, err := api.MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, cannot("list mutatingwebhookconfigurations", err)
	}
	validating, err := api.ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, cannot("list validatingwebhookconfigurations", err)
	}
	for _, configuration := range mutating.Items {
		for _, w := range configuration.Webhooks {
			all = append(all, webhook{w.Name, "MutatingWebhookConfiguration " + configuration.Name, w.ClientConfig, w.Rules, w.FailurePolicy})
		}
	}
	for _, configuration := range validating.Items {
		for _, w := range configuration.Webhooks {
			all = append(all, webhook{w.Name, "ValidatingWebhookConfiguration " + configuration.Name, w.ClientConfig, w.Rules, w.FailurePolicy})
		}
	}
	return all, nil
}

func (c *cluster) checkWebhooks(ctx context.Context, f *findings) error {
	all, err := c.listWebhooks(ctx)
	if err != nil {
		return err
	}
	own := slices.DeleteFunc(slices.Clone(all), func(w webhook) bool { return !w.own() })
	f.summary = fmt.Sprintf("%d of Inlay's, and %d of others", len(own), len(all)-len(own))
	if len(own) > 0 {
		// All of Inlay's have one server.
		checkAuthority(own[0], f)
		err = c.checkServer(ctx, own[0], f)
	}
	for _, w := range all {
		if !w.own() && err == nil {
			err = c.checkForeign(ctx, w, own, f)
		}
	}
	c.tryGPUPod(ctx, f)
	return err
}

func checkAuthority(w webhook, f *findings) {
	authorities, _ := cert.ParseCertsPEM(w.client.CABundle) // What cannot be read is not valid either.
	for _, authority := range authorities {
		if time.Now().Before(authority.NotAfter) {
			return
		}
	}
	f.fail("%s has no valid certificate authority, so the API server cannot call Inlay. Restart the manager, or renew manager.certificateSecret.", w.configuration)
}

// unserved reports whether a webhook's Service has no ready pod behind it.
func (c *cluster) unserved(ctx context.Context, service *registrationv1.ServiceReference) (bool, error) {
	if service == nil {
		return false, nil
	}
	options := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
	list, err := c.client.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx, options)
	if err != nil {
		return false, cannot("list endpointslices", err)
	}
	ready := func(e discoveryv1.Endpoint) bool { return e.Conditions.Ready == nil || *e.Conditions.Ready }
	return !slices.ContainsFunc(list.Items, func(s discoveryv1.EndpointSlice) bool { return slices.ContainsFunc(s.Endpoints, ready) }), nil
}

func (c *cluster) checkServer(ctx context.Context, w webhook, f *findings) error {
	service := w.client.Service
	unserved, err := c.unserved(ctx, service)
	if unserved {
		f.fail("Inlay's webhooks have no ready manager behind Service %s/%s. Start the manager, or delete %s if Inlay is gone.", service.Namespace, service.Name, w.configuration)
	}
	if service == nil || unserved || err != nil {
		return err
	}
	port := fmt.Sprint(*cmp.Or(service.Port, new(int32(443))))
	// The API server's proxy takes the same way to the pod as its calls to a webhook do. A firewall drops both in silence.
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err = c.client.CoreV1().Services(service.Namespace).ProxyGet("https", service.Name, port, "/", nil).DoRaw(ctx)
	switch {
	case err == nil || apierrors.IsNotFound(err):
	case apierrors.IsForbidden(err):
		f.note("Whether the API server reaches the manager is unknown, since you lack the right to get services/proxy in %s.", service.Namespace)
	default:
		f.fail("The API server cannot reach the manager: %v. Let the control plane through to the pods' webhook port, or set manager.webhookPort to "+
			"one that is open, as 10250 is on a private GKE cluster.", err)
	}
	return nil
}

func (c *cluster) checkForeign(ctx context.Context, w webhook, own []webhook, f *findings) error {
	if strings.HasSuffix(w.name, "hami.io") {
		if slices.ContainsFunc(own, func(o webhook) bool { return o.name == "pod.inlay.dev" || o.name == "lenient.pod.inlay.dev" }) {
			f.fail("HAMi's %s and Inlay's webhook both hand GPU pods to their own scheduler. Delete HAMi's, or set webhooks.pods=false.", w.configuration)
		} else {
			f.note("HAMi's %s takes the GPU pods that name no scheduler. Give Inlay's the schedulerName inlay and the label hami.io/webhook: ignore.", w.configuration)
		}
	}
	matters := false
	for _, taken := range takenOver {
		if !w.names(taken.resource) {
			continue
		}
		matters = true
		if slices.ContainsFunc(own, func(o webhook) bool { return o.names(taken.resource) }) {
			f.fail("%s and Inlay's webhook both check %s. Remove that one's rule, or set %s=false.", w.configuration, taken.resource, taken.value)
		}
	}
	if !matters && !w.names("pods") || w.policy != nil && *w.policy == registrationv1.Ignore {
		return nil
	}
	unserved, err := c.unserved(ctx, w.client.Service)
	if unserved {
		f.fail("%s refuses the requests that it selects, since Service %s/%s has no ready pod. Start its owner, or delete it.",
			w.configuration, w.client.Service.Namespace, w.client.Service.Name)
	}
	return err
}

// tryGPUPod finds the webhooks that are down or that take Inlay's pods away. Other refusals are the namespace's own affair.
func (c *cluster) tryGPUPod(ctx context.Context, f *findings) {
	scheduler := cmp.Or(flagOf(c.scheduler, "--scheduler-name"), "inlay")
	limits := corev1.ResourceList{c.vendors[0].Count: resource.MustParse("1")}
	admitted, err := c.dryRun(ctx, metav1.NamespaceDefault, &corev1.Pod{Spec: corev1.PodSpec{
		SchedulerName: scheduler,
		Containers:    []corev1.Container{{Name: "app", Image: probeImage, Resources: corev1.ResourceRequirements{Limits: limits}}},
	}})
	switch {
	case err == nil && admitted.Spec.SchedulerName != scheduler:
		f.fail("A webhook changes the schedulerName of a GPU pod from %s to %s. Exempt Inlay's pods from it.", scheduler, admitted.Spec.SchedulerName)
	case err != nil && strings.Contains(err.Error(), "failed calling webhook"):
		f.fail("No GPU pod can be created: %v. Start that webhook's server, or delete its configuration.", err)
	case err != nil:
		f.note("Whether the webhooks let a GPU pod through is unknown, since a dry run gave: %v", err)
	}
}
