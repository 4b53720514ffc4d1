package hooks

import (
	"errors"
	"fmt"
	"net/http"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type failure struct{ error }

// Failed marks an error, if there is one, as not the request's fault.
func Failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// Answer allows a request for a nil error, and refuses it for any that is not [Failed].
func Answer(err error) admission.Response {
	if err == nil {
		return admission.Allowed("")
	} else if f, failed := errors.AsType[failure](err); failed {
		return admission.Errored(http.StatusInternalServerError, fmt.Errorf("the check could not be made; try again: %w", f.error))
	}
	return admission.Denied(err.Error())
}

// Unreadable answers a request whose object is missing or could not be decoded.
func Unreadable(err error) admission.Response {
	if err == nil {
		err = errors.New("it is missing")
	}
	return admission.Errored(http.StatusBadRequest, fmt.Errorf("the request's object cannot be read: %w", err))
}
