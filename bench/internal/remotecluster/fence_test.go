package remotecluster

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

type recorder struct{ got *http.Request }

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	r.got = request
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestTheFencePassesOnlyWhatIsTheLodgings(t *testing.T) {
	const refused = "refused"
	for _, c := range []struct{ method, path, wantSelector string }{
		{"GET", "/api/v1/pods?watch=true", "inlay.dev/bench=run"},
		{"GET", "/api/v1/nodes?labelSelector=a%3Db", "a=b,inlay.dev/bench=run"},
		{"GET", "/proxy/c-1/apis/scheduling.sigs.k8s.io/v1alpha1/elasticquotas", "inlay.dev/bench=run"},
		{"GET", "/apis/storage.k8s.io/v1/storageclasses", ""},
		{"POST", "/api/v1/namespaces/run/pods/p/binding", ""},
		{"PATCH", "/api/v1/nodes/run-a100-0", ""},
		{"POST", "/api/v1/namespaces/default/pods/p/binding", refused},
		{"DELETE", "/api/v1/namespaces/run2/pods/p", refused},
		{"PATCH", "/api/v1/nodes/runner", refused},
		{"DELETE", "/api/v1/nodes", refused},
		{"POST", "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/koordinator-system/elasticquotas", refused},
	} {
		next := &recorder{}
		response, err := fence{next, "run"}.RoundTrip(httptest.NewRequest(c.method, c.path, nil))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		if c.wantSelector == refused {
			require.Nil(t, next.got, c.path)
			require.Equal(t, http.StatusForbidden, response.StatusCode, c.path)
		} else {
			require.Equal(t, c.wantSelector, next.got.URL.Query().Get("labelSelector"), c.path)
		}
	}
}
