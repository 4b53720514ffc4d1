package dashboard

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestOnlyLoopbackIsListenedOn(t *testing.T) {
	for _, address := range []string{"", ":0", "0.0.0.0:0", "[::]:0", "8080", "127.0.0.1"} {
		_, err := Listen(address)
		require.ErrorContains(t, err, "is not a loopback address", address)
	}
	listener, err := Listen("localhost:0")
	require.NoError(t, err)
	require.Contains(t, listener.Addr().String(), "127.0.0.1:")
	require.NoError(t, listener.Close())
}

func TestTheServerReadsOnlyOnceOpenedAndOnlyForLoopback(t *testing.T) {
	client := fake.NewSimpleClientset(Node("n", "A10", 2))
	custom := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{pluginResource: "PluginList", elasticquota.Resource: "ElasticQuotaList"})
	for resource, err := range map[string]error{
		"elasticquotas": apierrors.NewNotFound(elasticquota.Resource.GroupResource(), ""),
		"plugins":       apierrors.NewForbidden(pluginResource.GroupResource(), "", errors.New("no role")),
	} {
		custom.PrependReactor("list", resource, func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, err })
	}
	d := &Dashboard{Client: client, Dynamic: custom}
	handler := d.Handler(t.Context())
	ask := func(method, host, path, tag string) *httptest.ResponseRecorder {
		request, answer := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
		request.Host = host
		request.Header.Set("If-None-Match", tag)
		handler.ServeHTTP(answer, request)
		return answer
	}
	for _, host := range []string{"", "example.com", "localhost.example.com:80", "127.0.0.1.example.com", "0.0.0.0:80"} {
		require.Equal(t, http.StatusForbidden, ask("GET", host, "/state", "").Code, host)
	}
	for _, host := range []string{"localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:80"} {
		require.Equal(t, http.StatusOK, ask("GET", host, "/", "").Code, host)
	}
	require.Equal(t, http.StatusMethodNotAllowed, ask("POST", "localhost", "/state", "").Code)
	require.Nil(t, d.nodes.records, "it follows the cluster already")

	var s state
	require.Eventually(t, func() bool {
		answer := ask("GET", "localhost", "/state", "")
		return json.Unmarshal(answer.Body.Bytes(), &s) == nil && !s.Loading &&
			ask("GET", "localhost", "/state", answer.Header().Get("ETag")).Code == http.StatusNotModified
	}, time.Minute, 20*time.Millisecond)
	require.Equal(t, totals{Nodes: 1, Cards: 2, Idle: 2}, s.Totals)
	require.Equal(t, status{Failing: true, Problems: []string{"Cannot read plugins: plugins.inlay.dev is forbidden: no role"}, Unread: []string{"plugins"}}, s.status)
	for _, action := range append(client.Actions(), custom.Actions()...) {
		require.Contains(t, []string{"list", "watch"}, action.GetVerb())
	}
}

func TestACardsLevel(t *testing.T) {
	d := &Dashboard{Vendors: hami.DefaultVendors()}
	nvidia := d.Vendors.Find(string(hal.NVIDIA))
	shared := Registered("n", hal.NVIDIA, "a,10,1000,100,A10,0,true:b,10,1000,100,A10,0,true:c,10,1000,100,A10,0,false:")
	plain, cordoned := Registered("n", hal.NVIDIA, ""), shared.DeepCopy()
	plain.Status.Allocatable[nvidia.Count], cordoned.Annotations[hami.CordonKey] = Amounts("n=3")["n"], "b"
	holder := func(allocated string, wants ...Want) *corev1.Pod {
		p := Pod("p", wants...)
		p.Spec.NodeName, p.Annotations[nvidia.AllocatedKey] = "n", allocated
		return p
	}
	one := GPU(1, 1, 0)
	starting, ended := holder("a,NVIDIA,600,0:;a,NVIDIA,300,0:;", one), holder("a,NVIDIA,600,0:;", one)
	starting.Spec.InitContainers, ended.Status.Phase = []corev1.Container{one.Container("init")}, corev1.PodSucceeded

	for _, c := range []struct {
		name string
		node *corev1.Node
		pods []*corev1.Pod
		want []int
	}{
		{"the larger of memory and cores", shared, []*corev1.Pod{holder("a,NVIDIA,100,30:;b,NVIDIA,400,5:;", one, one), holder("a,NVIDIA,100,20:;", one)}, []int{50, 40, -1}},
		{"a sliver is not idle", shared, []*corev1.Pod{holder("b,NVIDIA,1,0:;", one)}, []int{0, 1, -1}},
		{"an edited amount stays on the scale", shared, []*corev1.Pod{holder("a,NVIDIA,999999,0:;", one)}, []int{100, 0, -1}},
		{"an init container runs alone", shared, []*corev1.Pod{starting}, []int{60, 0, -1}},
		{"a pod that has ended holds nothing", shared, []*corev1.Pod{ended}, []int{0, 0, -1}},
		{"a cordoned card", cordoned, nil, []int{0, -1, -1}},
		{"a plain device plugin's cards", plain, []*corev1.Pod{holder("", GPU(2, 0, -1))}, []int{100, 100, 0}},
	} {
		var pods []*pod
		for _, object := range c.pods {
			pods = append(pods, d.readPod(object))
		}
		groups := heatMap([]*node{d.readNode(c.node)}, map[string][]*pod{"n": pods}, func(string) bool { return true }, &totals{})
		require.Equal(t, [][]int{c.want}, groups[0].Levels, c.name)
	}
}
