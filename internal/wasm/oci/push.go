package oci

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
)

// Push uploads a module and returns the name that pins it, HOST/REPOSITORY@sha256:DIGEST. The artifact holds no date,
// so the same module always gets the same digest. Without DockerConfigs it uses what "docker login" has saved.
func Push(ctx context.Context, request Request, wasm []byte) (pinned string, err error) {
	reference, err := parse(request.Reference)
	if err != nil {
		return "", err
	}
	if _, err := reference.Digest(); err == nil {
		return "", fmt.Errorf("%s has a digest, which only the push can tell; give a tag or nothing", request.Reference)
	}
	logins := []auth.CredentialFunc{savedLogin}
	if len(request.DockerConfigs) > 0 {
		if logins, err = secretLogins(ctx, reference, request.DockerConfigs); err != nil {
			return "", err
		}
	}
	var manifest ocispec.Descriptor
	err = withEach(logins, func(login auth.CredentialFunc) (err error) {
		manifest, err = upload(ctx, repository(reference, request.PlainHTTP, login), cmp.Or(reference.Reference, "latest"), wasm)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("pushing %s: %w", reference, advise(err, `log in with "docker login" or "oras login"`, "add --plain-http"))
	}
	reference.Reference = manifest.Digest.String()
	return reference.String(), nil
}

func upload(ctx context.Context, target *remote.Repository, tag string, wasm []byte) (ocispec.Descriptor, error) {
	layer := content.NewDescriptorFromBytes(layerType, wasm)
	// "oras pull" saves only the layers that have a title.
	layer.Annotations = map[string]string{ocispec.AnnotationTitle: "plugin.wasm"}
	config, configErr := json.Marshal(struct {
		Architecture string          `json:"architecture"`
		OS           string          `json:"os"`
		LayerDigests []digest.Digest `json:"layerDigests"`
	}{"wasm", "wasip1", []digest.Digest{layer.Digest}})
	manifest, err := json.Marshal(ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: content.NewDescriptorFromBytes(configType, config), Layers: []ocispec.Descriptor{layer},
	})
	if err = errors.Join(err, configErr); err == nil {
		_, err = oras.PushBytes(ctx, target, configType, config)
	}
	if err == nil {
		_, err = oras.PushBytes(ctx, target, layerType, wasm)
	}
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	return oras.TagBytes(ctx, target, ocispec.MediaTypeImageManifest, manifest, tag)
}
