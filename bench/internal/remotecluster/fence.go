package remotecluster

import (
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Connect returns clients that list only one lodging's objects of the kinds that a scheduler acts on, and cannot
// change any other.
func Connect(config *rest.Config, name string) (kubernetes.Interface, dynamic.Interface, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fence{next, name} })
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	custom, err := dynamic.NewForConfig(config)
	return client, custom, err
}

var narrowed = []string{"nodes", "pods", "resourcequotas", "poddisruptionbudgets", "elasticquotas", "podgroups", "plugins", "explanations"}

// A fence is in the transport, so that it also holds for whatever a scheduler learns to write later.
type fence struct {
	next http.RoundTripper
	name string
}

func (f fence) RoundTrip(r *http.Request) (*http.Response, error) {
	switch at := r.URL.Path; {
	case strings.Contains(at, "/namespaces/"+f.name+"/"), strings.Contains(at, "/api/v1/nodes/"+f.name+"-"):
	case r.Method != http.MethodGet:
		if r.Body != nil {
			r.Body.Close()
		}
		return &http.Response{
			StatusCode: http.StatusForbidden, Request: r, Header: http.Header{"Content-Type": {"text/plain"}},
			Body: io.NopCloser(strings.NewReader("the benchmark changes only what it has made")),
		}, nil
	case slices.Contains(narrowed, path.Base(at)):
		r = r.Clone(r.Context())
		query := r.URL.Query()
		query.Set("labelSelector", strings.TrimPrefix(query.Get("labelSelector")+","+selector(f.name), ","))
		r.URL.RawQuery = query.Encode()
	}
	return f.next.RoundTrip(r)
}
