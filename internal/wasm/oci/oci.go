// Package oci keeps modules in registries, in the CNCF's Wasm OCI artifact layout: an image manifest with a Wasm
// configuration and one layer, which is the module.
package oci

import (
	_ "crypto/sha256" // Digests know only the algorithms that are linked in.
	"errors"
	"fmt"
	"net/http"
	"strings"

	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"
)

const (
	configType = "application/vnd.wasm.config.v0+json"
	layerType  = "application/wasm"

	maxManifestBytes  = 1 << 20
	maxReferenceBytes = 1024
)

// A Request names an artifact and says how to reach its registry.
type Request struct {
	// Reference is HOST/REPOSITORY@sha256:DIGEST for a pull, and HOST/REPOSITORY[:TAG] for a push.
	Reference string
	// PlainHTTP turns TLS off.
	PlainHTTP bool
	// DockerConfigs are the contents of pull secrets. Each that has an entry for the registry is tried in turn.
	DockerConfigs [][]byte
}

func parse(reference string) (registry.Reference, error) {
	if len(reference) > maxReferenceBytes {
		return registry.Reference{}, fmt.Errorf("the image name %.60q... is longer than %d bytes", reference, maxReferenceBytes)
	}
	parsed, err := registry.ParseReference(strings.TrimPrefix(strings.TrimSpace(reference), "oci://"))
	// Docker would take "team/policy" for a repository on its own hub, and oras "team" for a host.
	if err == nil && !strings.ContainsAny(parsed.Registry, ".:") && parsed.Registry != "localhost" {
		err = errors.New("it starts with no registry's host")
	}
	if err != nil {
		return parsed, fmt.Errorf("%q is not an image name such as registry.example.com/team/policy: %w", reference, err)
	}
	return parsed, nil
}

// repository retries nothing: its callers know better when to try again.
func repository(reference registry.Reference, plainHTTP bool, credential auth.CredentialFunc) *remote.Repository {
	client := &auth.Client{Cache: auth.NewCache(), Credential: credential}
	client.SetUserAgent("inlay")
	return &remote.Repository{Client: client, Reference: reference, PlainHTTP: plainHTTP, MaxMetadataBytes: maxManifestBytes}
}

func isDenied(err error) bool {
	var response *errcode.ErrorResponse
	return errors.Is(err, auth.ErrBasicCredentialNotFound) ||
		errors.As(err, &response) && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)
}

// advise adds the way out to a registry's error.
func advise(err error, ifDenied, ifPlain string) error {
	switch {
	case isDenied(err):
		return fmt.Errorf("the registry denied access; %s: %w", ifDenied, err)
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("the registry does not speak TLS; %s: %w", ifPlain, err)
	case errors.Is(err, errdef.ErrNotFound):
		return fmt.Errorf("the registry has nothing with this digest; use the name that the push printed: %w", err)
	}
	return err
}
