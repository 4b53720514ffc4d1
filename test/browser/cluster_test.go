package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
	"github.com/inlay-scheduler/inlay/internal/cli/dashboard"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const cardMiB = 80 << 10

var nvidia = hami.DefaultVendors().Find(string(hal.NVIDIA))

// node has eight cards of 80 GiB, named c0 to c7, and of its models in turn.
func node(name string, healthy bool, models ...string) *corev1.Node {
	cards := make([]hami.Card, 8)
	for i := range cards {
		cards[i] = hami.Card{ID: fmt.Sprint("c", i), Slots: 10, MemoryMiB: cardMiB, Cores: 100, Type: models[i%len(models)], Healthy: healthy}
	}
	return Registered(name, hal.NVIDIA, nvidia.EncodeCards(cards))
}

func placed(quota, name, node string, card int, memoryMiB int64) *corev1.Pod {
	pod := PodOfQuota(quota, name, GPU(1, memoryMiB, 0))
	pod.Spec.NodeName, pod.Annotations[nvidia.AllocatedKey] = node, fmt.Sprintf("c%d,NVIDIA,%d,0:;", card, memoryMiB)
	return pod
}

func refused(quota, name string, want Want, message string) *corev1.Pod {
	pod := PodOfQuota(quota, name, want)
	pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-3 * time.Hour))
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message}}
	return pod
}

// A world is a cluster of fakes. Its scheduler gives the same answers every time.
type world struct {
	core, custom []runtime.Object
	quotas       []*elasticquota.ElasticQuota
	// hours has each quota's card-hours, from today backwards.
	hours  map[string][]int64
	queue  []explanation.Waiter
	report explanation.Report
}

func unstructuredOf[T any](t *testing.T, object *T) *unstructured.Unstructured {
	t.Helper()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	require.NoError(t, err)
	return &unstructured.Unstructured{Object: content}
}

// dashboard has a clock that stands still, so that no answer is ever late.
func (w world) dashboard(t *testing.T) *dashboard.Dashboard {
	t.Helper()
	now, plugins := time.Now(), schema.GroupVersionResource{Group: "inlay.dev", Version: "v1alpha1", Resource: "plugins"}
	client := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		plugins: "PluginList", elasticquota.Resource: "ElasticQuotaList", usagerecord.Resource: "UsageRecordList",
	}, w.custom...)
	for _, quota := range w.quotas {
		// The client would guess "elasticquota" as the plural.
		require.NoError(t, client.Tracker().Create(elasticquota.Resource, unstructuredOf(t, quota), quota.Namespace))
	}
	for quota, days := range w.hours {
		for ago, hours := range days {
			day, row := usagerecord.DayOf(now)-usagerecord.Day(ago), usagerecord.Row{Account: usagerecord.Account{Quota: quota}, CardMicroseconds: hours * time.Hour.Microseconds()}
			record := &usagerecord.Record{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(quota, "-", ago), Labels: map[string]string{"inlay.dev/usage-day": fmt.Sprint(day)}},
				Spec:       usagerecord.Spec{Version: usagerecord.Version, Day: day, Data: usagerecord.Encode([]usagerecord.Row{row})},
			}
			record.APIVersion, record.Kind = "inlay.dev/v1alpha1", "UsageRecord"
			require.NoError(t, client.Tracker().Create(usagerecord.Resource, unstructuredOf(t, record), ""))
		}
	}
	w.report.Queue = &explanation.Queue{Workloads: w.queue}
	report := unstructuredOf(t, &w.report).Object
	client.PrependReactor("create", explanation.Resource.Resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
		action.(clienttesting.CreateAction).GetObject().(*unstructured.Unstructured).Object["status"] = report
		return false, nil, nil
	})
	return &dashboard.Dashboard{Name: "test", Client: fake.NewSimpleClientset(w.core...), Dynamic: client, Now: func() time.Time { return now }}
}

// A server answers nothing while it is locked.
type server struct {
	*httptest.Server
	sync.RWMutex
}

// serve returns once the dashboard has read its cluster.
func serve(t *testing.T, d *dashboard.Dashboard) *server {
	t.Helper()
	handler, s := d.Handler(t.Context()), &server{}
	await(func() bool {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost/state", nil))
		return strings.Contains(answer.Body.String(), `"loading":false`)
	})
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.RLock()
		defer s.RUnlock()
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}
