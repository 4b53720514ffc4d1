package watches

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

func TestAWatchWhoseStreamIsResetResumesWithoutListing(t *testing.T) {
	const event = `{"type":%q,"object":{"apiVersion":"v1","kind":"Node","metadata":{"name":"n","resourceVersion":"%d","annotations":{"k8s.io/initial-events-end":"true"}}}}`
	requests, added := make(chan string, 2), make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		requests <- fmt.Sprintf("watch=%s from=%s all=%s", query.Get("watch"), query.Get("resourceVersion"), query.Get("sendInitialEvents"))
		if query.Get("resourceVersion") != "" {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, event+event, "BOOKMARK", 7, "ADDED", 8)
		w.(http.Flusher).Flush()
		<-added
		panic(http.ErrAbortHandler)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	client, err := kubernetes.NewForConfigAndClient(&rest.Config{Host: server.URL}, server.Client())
	require.NoError(t, err)

	informer := informers.NewSharedInformerFactory(New(client).Client(), 0).Core().V1().Nodes().Informer()
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { close(added) }})
	require.NoError(t, err)
	go informer.RunWithContext(t.Context())
	require.Equal(t, "watch=true from= all=true", <-requests)
	require.Equal(t, "watch=true from=8 all=", <-requests)
}
