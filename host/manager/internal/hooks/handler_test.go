package hooks

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestAFailedCheckIsLeftToTheFailurePolicy(t *testing.T) {
	cause := errors.New("the cause")
	for name, test := range map[string]struct {
		strict string
		err    error
		status int
	}{
		"a failure":                         {Never, Failed(cause), http.StatusInternalServerError},
		"a refusal":                         {Never, cause, http.StatusOK},
		"a failure where all would be lost": {"", Failed(cause), http.StatusOK},
	} {
		handler, err := Hook{Path: "/p", Strict: test.strict, Handler: func(context.Context, admission.Request) admission.Response {
			return Answer(test.err)
		}}.httpHandler()
		require.NoError(t, err)
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/p", strings.NewReader(`{"request":{}}`))
		request.Header.Set("Content-Type", "application/json")
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, request)
		require.Equal(t, test.status, answer.Code, name)
		require.Contains(t, answer.Body.String(), "the cause", name)
	}
}
