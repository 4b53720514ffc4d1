package dashboard

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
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
		map[schema.GroupVersionResource]string{pluginResource: "PluginList", elasticquota.Resource: "ElasticQuotaList", usagerecord.Resource: "UsageRecordList"})
	for resource, err := range map[string]error{
		"elasticquotas": apierrors.NewNotFound(elasticquota.Resource.GroupResource(), ""),
		"plugins":       apierrors.NewForbidden(pluginResource.GroupResource(), "", errors.New("no role")),
	} {
		custom.PrependReactor("list", resource, func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, err })
	}
	d := &Dashboard{Client: client, Dynamic: custom, Now: func() time.Time { return time.Time{} }}
	handler := d.Handler(t.Context())
	ask := func(method, host, path, tag string) *httptest.ResponseRecorder {
		request, answer := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
		request.Host = host
		request.Header.Set("Sec-Fetch-Site", "cross-site")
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
	require.Equal(t, http.StatusForbidden, ask("POST", "localhost", "/explain?pod=default/p", "").Code)
	require.Nil(t, d.nodes.records, "it follows the cluster already")

	a10, err := hal.FindCard("A10")
	require.NoError(t, err)
	var s state
	require.Eventually(t, func() bool {
		answer := ask("GET", "localhost", "/state", "")
		return json.Unmarshal(answer.Body.Bytes(), &s) == nil && !s.Loading &&
			ask("GET", "localhost", "/state", answer.Header().Get("ETag")).Code == http.StatusNotModified
	}, time.Minute, 20*time.Millisecond)
	require.Equal(t, totals{Nodes: 1, stock: stock{Cards: 2, Idle: 2, MemoryMiB: 2 * int64(a10.Memory)}}, s.Totals)
	require.Equal(t, status{Failing: true, Problems: []string{"Cannot read plugins: plugins.inlay.dev is forbidden: no role"}, Unread: []string{"plugins"}}, s.status)
	for _, action := range append(client.Actions(), custom.Actions()...) {
		if action.GetResource() != explanation.Resource {
			require.Contains(t, []string{"list", "watch"}, action.GetVerb())
		}
	}
}

// A hung API server ends no watch, so only a question that goes unanswered shows it.
func TestThePageIsToldOfAnAPIServerOrSchedulerThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, answers, questions := &Dashboard{Now: time.Now}, make(chan struct{}), 0
		poll := func(after time.Duration) *state {
			time.Sleep(after)
			d.pulse.renew(d, func() (struct{}, time.Duration, error) { return <-answers, patience, nil })
			d.queue.renew(d, func() (*explanation.Queue, time.Duration, error) {
				questions++
				<-answers
				return &explanation.Queue{}, time.Second, nil
			})
			synctest.Wait()
			return d.state(view{})
		}
		require.False(t, poll(0).Failing)
		require.False(t, poll(patience).Failing)
		version := d.changes.Load()
		late := poll(time.Second)
		require.True(t, late.Failing)
		require.Contains(t, late.Problems[0], "The API server does not answer")
		require.Contains(t, late.QueueNote, "scheduler does not answer")
		require.Greater(t, d.changes.Load(), version, "the page would be told that nothing has changed")
		poll(time.Hour)
		require.Equal(t, 1, questions, "unanswered questions pile up in the cluster")

		close(answers)
		synctest.Wait()
		back := poll(0)
		require.False(t, back.Failing)
		require.Empty(t, back.QueueNote)
	})
}
