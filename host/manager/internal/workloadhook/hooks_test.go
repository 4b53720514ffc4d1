package workloadhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/inlay-scheduler/inlay/host/manager/internal/capacity"
	"github.com/inlay-scheduler/inlay/host/manager/internal/hooks"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podhook"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// A shelf holds one quota, or none.
type shelf struct{ *quota }

func (s shelf) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if s.quota == nil || s.Name != key.Name {
		return apierrors.NewNotFound(elasticquota.Resource.GroupResource(), key.Name)
	}
	*object.(*quota) = *s.DeepCopy()
	return nil
}

func (s shelf) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if quotas, wanted := list.(*elasticquota.ElasticQuotaList); wanted && s.quota != nil {
		quotas.Items = append(quotas.Items, *s.DeepCopy())
	}
	return nil
}

func (s shelf) index(context.Context) (*elasticquota.Index, error) {
	if s.quota == nil {
		return elasticquota.NewIndex(nil, elasticquota.Gates{}), nil
	}
	return elasticquota.NewIndex([]*quota{s.quota}, elasticquota.Gates{}), nil
}

func newChecker(cached, live *quota) *Checker {
	vendors := hami.DefaultVendors()
	nvidia := vendors.Find("NVIDIA")
	nvidia.RuntimeClass, nvidia.CorePolicy, nvidia.OverwriteEnv = "nvidia", "force", true
	nodes := capacity.New(vendors)
	nodes.Set(Node("n", "A100", 8))
	return &Checker{
		Rules: &podhook.Rules{Vendors: vendors, Scheduler: "inlay"}, Enforce: true, Nodes: nodes,
		Quotas: shelf{cached}.index, Cached: shelf{cached}, Live: shelf{live},
	}
}

func send(t *testing.T, hook hooks.Hook, object, old []byte) admission.Response {
	request := admissionv1.AdmissionRequest{
		Operation: admissionv1.Create, Namespace: corev1.NamespaceDefault,
		Object: runtime.RawExtension{Raw: object}, OldObject: runtime.RawExtension{Raw: old},
	}
	if len(old) > 0 {
		request.Operation = admissionv1.Update
	}
	return hook.Handler(t.Context(), admission.Request{AdmissionRequest: request})
}

func at(t *testing.T, c *Checker, path string) hooks.Hook {
	for _, hook := range c.Hooks() {
		if hook.Path == path {
			return hook
		}
	}
	require.FailNow(t, "nothing is served at "+path)
	return hooks.Hook{}
}

func applied(t *testing.T, object []byte, response admission.Response) []byte {
	if len(response.Patches) == 0 {
		return object
	}
	text, err := json.Marshal(response.Patches)
	require.NoError(t, err)
	patch, err := jsonpatch.DecodePatch(text)
	require.NoError(t, err)
	patched, err := patch.Apply(object)
	require.NoError(t, err, "%s", text)
	return patched
}

const (
	gpuSpec   = `{"containers":[{"name":"a","future":1,"resources":{"limits":{"nvidia.com/gpu":2},"future":[]}}],"future":{"x":null}}`
	jobText   = `{"metadata":{"name":"j","labels":{"kueue.x-k8s.io/queue-name":"q"}},"future":9007199254740993,"spec":{"template":{"spec":` + gpuSpec + `}}}`
	groupText = `{"metadata":{"annotations":{"inlay.dev/group":"true","inlay.dev/group-topology":"rack"}},"spec":{"suspend":true,"parallelism":2,"template":{"spec":` + gpuSpec + `}}}`
	timedText = `{"metadata":{},"spec":{"suspend":true,"activeDeadlineSeconds":20,"template":{"spec":` + gpuSpec + `}}}`
	cluster   = `{"headGroupSpec":{"template":{}},"workerGroupSpecs":[{"groupName":"g","minReplicas":2,"numOfHosts":2,"template":{"metadata":null,"spec":` + gpuSpec + `}}]}`
	rayText   = `{"metadata":{"generateName":"r-"},"spec":{"rayClusterSpec":` + cluster + `,"rayClusterConfig":` + cluster + `}}`
)

func TestKaiwosPathsAreServed(t *testing.T) {
	c := newChecker(nil, nil)
	for _, kind := range []string{"batch-v1-job", "apps-v1-deployment", "ray-io-v1-rayjob", "ray-io-v1-rayservice"} {
		require.True(t, at(t, c, "/mutate-"+kind).Mutating)
		require.False(t, at(t, c, "/validate-"+kind).Mutating)
	}
}

func TestFieldsOfLaterVersionsStay(t *testing.T) {
	patched := applied(t, []byte(jobText), send(t, at(t, newChecker(nil, nil), "/mutate-batch-v1-job"), []byte(jobText), nil))
	const identity = `"kaiwo.silogen.ai/managed":"true","kaiwo.silogen.ai/name":"j","kaiwo.silogen.ai/type":"job","kaiwo.silogen.ai/user":"unknown-user"`
	require.JSONEq(t, `{"metadata":{"name":"j","labels":{"kueue.x-k8s.io/queue-name":"q","kaiwo.silogen.ai/run-id":"",`+identity+`}},"future":9007199254740993,
		"spec":{"template":{"metadata":{"labels":{"quota.scheduling.koordinator.sh/name":"q",`+identity+`}},"spec":{"schedulerName":"inlay",`+gpuSpec[1:]+`}}}`, string(patched))
	require.Contains(t, string(patched), "9007199254740993")
}

func TestAnEarlierWorkloadThatGainsATemplateIsTakenOverWhole(t *testing.T) {
	const head = `"headGroupSpec":{"template":{"spec":{"containers":[{"name":"a"}]}}}`
	service := func(groups string) []byte {
		return []byte(`{"metadata":{},"spec":{"rayClusterConfig":{` + groups + `}}}`)
	}
	grown := service(head + `,"workerGroupSpecs":[{"template":{"spec":` + gpuSpec + `}}]`)
	patched := applied(t, grown, send(t, at(t, newChecker(nil, nil), "/mutate-ray-io-v1-rayservice"), grown, service(head)))
	require.Equal(t, 2, strings.Count(string(patched), `"schedulerName":"inlay"`))
}

func TestUsersNamesBecomeLabels(t *testing.T) {
	for user, want := range map[string]string{
		"Ada.L@lab.example":                 "ada.l-lab.example",
		"system:serviceaccount:ml:pipeline": "system-serviceaccount-ml-pipeline",
		"..a.@.b--":                         "a-b",
		"李":                                 "unknown-user",
		strings.Repeat("a", 62) + ".b":      strings.Repeat("a", 62),
	} {
		require.Equal(t, want, userValue(user))
		require.Empty(t, validation.IsValidLabelValue(want))
	}
}

func TestAnEnforcedJobThatWasNotDefaultedIsRefused(t *testing.T) {
	validate := at(t, newChecker(nil, nil), "/validate-batch-v1-job")
	require.Contains(t, send(t, validate, []byte(jobText), nil).Result.Message, "must have the label kaiwo.silogen.ai/managed")
	require.True(t, send(t, validate, []byte(jobText), []byte(jobText)).Allowed)
}

func TestOnlyAStoredQuotaRefuses(t *testing.T) {
	small, large := ElasticQuota("q", "", "inlay.dev/gpu-milli=1999"), ElasticQuota("q", "", "inlay.dev/gpu-milli=2000")
	for name, test := range map[string]struct {
		cached, live *quota
		allowed      bool
	}{
		"too small":                  {small, small, false},
		"just large enough":          {large, large, true},
		"just raised":                {small, large, true},
		"just made":                  {nil, small, false},
		"just made a leaf":           {ElasticQuota("q", "", "", "is-parent=true"), large, true},
		"cores count for every card": {nil, ElasticQuota("q", "", "nvidia.com/gpucores=199"), false},
	} {
		c := newChecker(test.cached, test.live)
		job := applied(t, []byte(jobText), send(t, at(t, c, "/mutate-batch-v1-job"), []byte(jobText), nil))
		response := send(t, at(t, c, "/validate-batch-v1-job"), job, nil)
		require.Equal(t, test.allowed, response.Allowed, name)
		require.Empty(t, response.Warnings, name)
	}
}

func TestTooManyWorkerGroupsAreRefused(t *testing.T) {
	for workers, allowed := range map[int]bool{mostParts - 1: true, mostParts: false} {
		group := `{"template":{"spec":{"containers":[{}]}}}`
		text := fmt.Sprintf(`{"metadata":{},"spec":{"rayClusterConfig":{"headGroupSpec":%s,"workerGroupSpecs":[%s%[1]s]}}}`, group, strings.Repeat(group+",", workers-1))
		require.Equal(t, allowed, send(t, at(t, newChecker(nil, nil), "/validate-ray-io-v1-rayservice"), []byte(text), nil).Allowed)
	}
}

// FuzzReviews asks that no webhook fails, that each patch applies, and that a patched object needs no other.
func FuzzReviews(f *testing.F) {
	for _, seed := range []string{jobText, rayText, groupText, timedText, `{"spec":` + gpuSpec + `}`, `{"metadata":{},"spec":{"template":{"spec":{"overhead":{"cpu":"1e999999999"}}}}}`, "null"} {
		f.Add([]byte(seed), []byte{})
		f.Add([]byte(seed), []byte(strings.Replace(seed, "2", "3", 1)))
	}
	q := ElasticQuota("q", "", "cpu=4 inlay.dev/gpu-milli=4000")
	c := newChecker(q, q)
	all := append(c.Hooks(), (&podhook.Checker{Rules: c.Rules}).Hooks()...)
	f.Fuzz(func(t *testing.T, object, old []byte) {
		object, old = canonical(object), canonical(old)
		for _, hook := range all {
			response := send(t, hook, object, old)
			if !response.Allowed {
				require.Contains(t, []int32{http.StatusBadRequest, http.StatusForbidden}, response.Result.Code, hook.Path)
			} else if patched := applied(t, object, response); len(response.Patches) > 0 {
				require.Empty(t, send(t, hook, canonical(patched), old).Patches, "%s: %s", hook.Path, patched)
			}
		}
	})
}

// canonical writes JSON as the API server would, without repeated keys or null members, and leaves other text alone.
func canonical(text []byte) []byte {
	var value any
	if json.Unmarshal(text, &value) != nil {
		return text
	}
	dropNulls(value)
	text, _ = json.Marshal(value) // What was decoded encodes.
	return text
}

func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			if dropNulls(member); member == nil {
				delete(value, key)
			}
		}
	case []any:
		for i, item := range value {
			if dropNulls(item); item == nil {
				value[i] = map[string]any{}
			}
		}
	}
}
