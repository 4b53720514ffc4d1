package hooks

import (
	"context"
	"net/http"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// httpHandler makes a check that could not be made into a failed call, for a hook that an outage does not stop
// altogether. The API server applies no failure policy to a refusal that arrives in a good answer.
func (h Hook) httpHandler() (http.Handler, error) {
	judge := func(ctx context.Context, request admission.Request) admission.Response {
		response := h.Handler(ctx, request)
		if h.Strict != "" && response.Result != nil && response.Result.Code == http.StatusInternalServerError {
			ctx.Value(replyKey{}).(*reply).status = http.StatusInternalServerError
		}
		return response
	}
	handler, err := admission.StandaloneWebhook(&admission.Webhook{Handler: admission.HandlerFunc(judge)}, admission.StandaloneOptions{MetricsPath: h.Path})
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r := &reply{ResponseWriter: w, status: http.StatusOK}
		handler.ServeHTTP(r, request.WithContext(context.WithValue(request.Context(), replyKey{}, r)))
	}), err
}

type replyKey struct{}

// A reply has a status of its own in place of the 200 with which the library answers everything.
type reply struct {
	http.ResponseWriter
	status int
}

func (r *reply) WriteHeader(int) { r.ResponseWriter.WriteHeader(r.status) }
