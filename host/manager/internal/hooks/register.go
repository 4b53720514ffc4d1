package hooks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// repairInterval is how soon a configuration that someone has changed or deleted is put back.
	repairInterval = time.Minute
	retryInterval  = time.Second
	// lenientSeconds keeps a request that meets several hooks of a hanging manager within the API server's own limit.
	lenientSeconds = 5
)

// keepRegistered fails only if its first attempt does, which points to a wrong flag or a missing permission.
func (s *Server) keepRegistered(ctx context.Context, writer client.Writer, hooks []Hook) error {
	applied := map[string]string{}
	if err := s.register(ctx, writer, hooks, applied); err != nil {
		return err
	}
	repair := time.NewTicker(repairInterval)
	defer repair.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-repair.C:
			clear(applied)
		case <-s.stale:
		}
		if err := s.register(ctx, writer, hooks, applied); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "The webhooks' registration is out of date")
			time.AfterFunc(retryInterval, s.Refresh)
		}
	}
}

// register writes the configurations that differ from those in applied, which it keeps by kind.
func (s *Server) register(ctx context.Context, writer client.Writer, hooks []Hook, applied map[string]string) error {
	authority, err := os.ReadFile(filepath.Join(s.options.CertDir, "ca.crt"))
	if errors.Is(err, fs.ErrNotExist) {
		authority, err = os.ReadFile(filepath.Join(s.options.CertDir, "tls.crt"))
	}
	if err != nil {
		return err
	}
	for kind, mutating := range map[string]bool{"MutatingWebhookConfiguration": true, "ValidatingWebhookConfiguration": false} {
		// The two kinds are written alike, so one type serves for both.
		configuration := registrationv1.ValidatingWebhookConfiguration{
			TypeMeta:   metav1.TypeMeta{APIVersion: registrationv1.SchemeGroupVersion.String(), Kind: kind},
			ObjectMeta: metav1.ObjectMeta{Name: s.options.Name},
		}
		for _, hook := range hooks {
			if hook.Mutating == mutating {
				webhook, err := s.describe(ctx, hook, authority)
				if err != nil {
					return err
				}
				configuration.Webhooks = append(configuration.Webhooks, byOutage(webhook, hook.Strict)...)
			}
		}
		text, err := json.Marshal(configuration)
		if err == nil && applied[kind] != string(text) {
			target := &metav1.PartialObjectMetadata{TypeMeta: configuration.TypeMeta, ObjectMeta: configuration.ObjectMeta}
			err = writer.Patch(ctx, target, client.RawPatch(types.ApplyPatchType, text), client.FieldOwner(s.options.Name), client.ForceOwnership)
		}
		if err != nil {
			return fmt.Errorf("writing %s %s: %w", kind, s.options.Name, err)
		}
		applied[kind] = string(text)
	}
	return nil
}

func (s *Server) describe(ctx context.Context, hook Hook, authority []byte) (registrationv1.ValidatingWebhook, error) {
	webhook := registrationv1.ValidatingWebhook{
		Name: hook.Name, AdmissionReviewVersions: []string{"v1"}, NamespaceSelector: hook.Namespaces,
		FailurePolicy: new(registrationv1.Fail), SideEffects: new(registrationv1.SideEffectClassNone),
		ClientConfig: registrationv1.WebhookClientConfig{CABundle: authority},
		Rules: []registrationv1.RuleWithOperations{{Operations: hook.Operations, Rule: registrationv1.Rule{
			APIGroups: []string{hook.Resource.Group}, APIVersions: []string{hook.Resource.Version}, Resources: []string{hook.Resource.Resource},
		}}},
	}
	if hook.Writes {
		webhook.SideEffects = new(registrationv1.SideEffectClassNoneOnDryRun)
	}
	if s.url != nil {
		webhook.ClientConfig.URL = new(s.url.JoinPath(hook.Path).String())
	} else {
		webhook.ClientConfig.Service = &registrationv1.ServiceReference{Namespace: s.service.Namespace, Name: s.service.Name, Path: &hook.Path}
	}
	if hook.When == nil {
		return webhook, nil
	}
	condition, err := hook.When(ctx)
	webhook.MatchConditions = []registrationv1.MatchCondition{{Name: "needs-a-call", Expression: condition}}
	return webhook, err
}

// byOutage splits a webhook in two that never see the same request, since each can have only one failure policy.
func byOutage(webhook registrationv1.ValidatingWebhook, strict string) []registrationv1.ValidatingWebhook {
	lenient := webhook
	lenient.FailurePolicy, lenient.TimeoutSeconds = new(registrationv1.Ignore), new(int32(lenientSeconds))
	switch strict {
	case "":
		return []registrationv1.ValidatingWebhook{webhook}
	case Never:
		return []registrationv1.ValidatingWebhook{lenient}
	}
	also := func(name, condition string) []registrationv1.MatchCondition {
		return append(slices.Clone(webhook.MatchConditions), registrationv1.MatchCondition{Name: name, Expression: condition})
	}
	lenient.Name, lenient.MatchConditions = "lenient."+webhook.Name, also("passes-in-an-outage", "!("+strict+")")
	webhook.MatchConditions = also("refused-in-an-outage", strict)
	return []registrationv1.ValidatingWebhook{webhook, lenient}
}
