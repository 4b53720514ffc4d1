package chaos

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// longestWatch is the most that a watch lasts before its connection is cut.
const longestWatch = 2 * time.Minute

// A Proxy stands before an API server and spoils some of the writes. It adds no credentials of its own.
type Proxy struct {
	// Percent is how many of the writes fail. It is 0 at first.
	Percent atomic.Int64
	// Refused counts the writes that failed without effect, and Unanswered those that took effect and then failed.
	Refused, Unanswered atomic.Int64

	forward *httputil.ReverseProxy
}

// NewProxy returns a handler that passes requests on to a server.
func NewProxy(server *url.URL, transport http.RoundTripper) *Proxy {
	return &Proxy{forward: &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(server) },
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}}
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("watch") {
		// A watch that ends within a second counts as a failure, and makes its client back off.
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second+rand.N(longestWatch))
		defer cancel()
		r = r.WithContext(ctx)
	}
	if r.Method == http.MethodGet || rand.Int64N(100) >= p.Percent.Load() {
		p.forward.ServeHTTP(w, r)
		return
	}
	way := rand.IntN(4)
	if way == 0 {
		p.Refused.Add(1)
		answer(w, apierrors.NewServiceUnavailable("chaos refused this call"))
		return
	}
	p.forward.ServeHTTP(httptest.NewRecorder(), r)
	p.Unanswered.Add(1)
	switch way {
	case 1:
		answer(w, apierrors.NewTimeoutError("chaos timed this call out", 0))
		return
	case 2:
		// Longer than the scheduler waits for a Binding.
		const silence = 15 * time.Second
		select {
		case <-r.Context().Done():
		case <-time.After(silence):
		}
	}
	panic(http.ErrAbortHandler)
}

func answer(w http.ResponseWriter, failure *apierrors.StatusError) {
	status := failure.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // The client may have left.
}
