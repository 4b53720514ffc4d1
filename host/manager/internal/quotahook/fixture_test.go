package quotahook

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A cluster stands in for the API server, since controller-runtime's fake knows no "!=" in a field selector.
type cluster struct {
	client.Writer
	gates    elasticquota.Gates
	quotas   []*quota
	pods     []*corev1.Pod
	profiles []*elasticquota.ElasticQuotaProfile
	// stale is what the cache holds, if that is not quotas.
	stale            []*quota
	emptying, dryRun bool
	err              error
}

func (c *cluster) Cached(context.Context) (*elasticquota.Index, error) {
	if c.stale != nil {
		return elasticquota.NewIndex(c.stale, c.gates), nil
	}
	return elasticquota.NewIndex(c.quotas, c.gates), nil
}

func (c *cluster) named(name string) *quota {
	return elasticquota.NewIndex(c.quotas, c.gates).ByName[name]
}

func (c *cluster) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if q, isQuota := object.(*quota); isQuota {
		*q = *c.named(key.Name).DeepCopy()
	} else if c.emptying {
		object.SetDeletionTimestamp(new(metav1.Now()))
	}
	return c.err
}

func (c *cluster) Patch(_ context.Context, object client.Object, _ client.Patch, _ ...client.PatchOption) error {
	c.named(object.GetName()).Annotations = object.GetAnnotations()
	return c.err
}

func (c *cluster) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	o := new(client.ListOptions).ApplyOptions(options)
	switch list := list.(type) {
	case *elasticquota.ElasticQuotaList:
		list.Items = selected(o, c.quotas)
	case *elasticquota.ElasticQuotaProfileList:
		list.Items = selected(o, c.profiles)
	case *corev1.PodList:
		list.Items = selected(o, c.pods)
	}
	return c.err
}

func selected[T any, P interface {
	*T
	client.Object
}](o *client.ListOptions, all []P) (found []T) {
	for _, object := range all {
		set := fields.Set{"metadata.name": object.GetName()}
		if pod, isPod := client.Object(object).(*corev1.Pod); isPod {
			set["status.phase"] = string(pod.Status.Phase)
		}
		if (o.Namespace == "" || o.Namespace == object.GetNamespace()) && (o.FieldSelector == nil || o.FieldSelector.Matches(set)) &&
			(o.LabelSelector == nil || o.LabelSelector.Matches(labels.Set(object.GetLabels()))) {
			found = append(found, *object)
		}
	}
	return found
}

// call sends a change to the hook whose path has a prefix. Either object may be nil.
func call[T any](t *testing.T, c *cluster, path string, old, changed *T) admission.Response {
	t.Helper()
	request := admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{DryRun: &c.dryRun}}
	if old != nil {
		request.OldObject.Raw = encode(t, old)
	}
	if changed != nil {
		request.Object.Raw = encode(t, changed)
	}
	checker := &Checker{Store: c, Live: c, Writer: c, Gates: c.gates, Vendors: hami.DefaultVendors()}
	for _, hook := range append(checker.Hooks(), checker.ResizeHook("true")) {
		if strings.HasPrefix(hook.Path, path) {
			return hook.Handler(t.Context(), request)
		}
	}
	require.Fail(t, "there is no hook", path)
	return admission.Response{}
}

func encode[T any](t *testing.T, value T) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}

// requireVerdict wants the change allowed if refusal is "", and otherwise refused with those words.
func requireVerdict(t *testing.T, refusal string, response admission.Response) {
	t.Helper()
	require.Equal(t, refusal == "", response.Allowed, response.Result.Message)
	if refusal != "" {
		require.EqualValues(t, http.StatusForbidden, response.Result.Code)
		require.Contains(t, response.Result.Message, refusal)
	}
}

// mutated applies a hook's patch as the API server would.
func mutated[T any](t *testing.T, c *cluster, path string, object *T) (result *T) {
	t.Helper()
	response := call(t, c, path, nil, object)
	require.True(t, response.Allowed, response.Result)
	patch, err := jsonpatch.DecodePatch(encode(t, response.Patches))
	require.NoError(t, err)
	text, err := patch.Apply(encode(t, object))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &result))
	return result
}
