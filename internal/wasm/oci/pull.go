package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

// pullTimeout ends a pull from a registry that accepts the connection and then says nothing.
const pullTimeout = 2 * time.Minute

// A Puller fetches modules. It is safe for concurrent use, also by several processes.
type Puller struct {
	// CacheDir keeps what has been pulled, so that it needs no registry again. If it is empty nothing is kept.
	CacheDir string
}

// Pull returns the module of an artifact that is pinned by digest. Every byte is verified, also from the cache.
func (p Puller) Pull(ctx context.Context, request Request) ([]byte, error) {
	reference, err := parse(request.Reference)
	if err != nil {
		return nil, err
	}
	pin, err := reference.Digest()
	if err != nil {
		return nil, fmt.Errorf(`%s is not pinned by digest; use the name with @sha256: that "inlayctl plugin push" prints`, reference)
	}
	kept := cache{dir: p.CacheDir, limit: maxCacheBytes}
	if layer, err := moduleOf(kept.get(pin)); err == nil {
		if wasm := kept.get(layer.Digest); wasm != nil {
			return wasm, nil
		}
	}
	manifest, wasm, err := fetch(ctx, reference, request)
	if err != nil {
		return nil, fmt.Errorf("pulling %s: %w", reference, advise(err, "check pullSecrets, and renew a login that has expired", "set plainHTTP"))
	}
	if err := errors.Join(kept.put(wasm), kept.put(manifest)); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "The module is not cached, so the next start will need its registry", "image", reference.String())
	}
	return wasm, nil
}

func fetch(ctx context.Context, reference registry.Reference, request Request) (manifest, wasm []byte, err error) {
	logins, err := secretLogins(ctx, reference, request.DockerConfigs)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	err = withEach(logins, func(login auth.CredentialFunc) (err error) {
		manifest, wasm, err = download(ctx, repository(reference, request.PlainHTTP, login))
		return err
	})
	return manifest, wasm, err
}

func download(ctx context.Context, source *remote.Repository) (manifest, wasm []byte, err error) {
	pin := source.Reference.Reference
	_, body, err := source.FetchReference(ctx, pin)
	if err == nil {
		manifest, err = readVerified("manifest", body, digest.Digest(pin), maxManifestBytes)
	}
	if err != nil {
		return nil, nil, err
	}
	layer, err := moduleOf(manifest)
	if err == nil {
		body, err = source.Blobs().Fetch(ctx, layer)
	}
	if err == nil {
		wasm, err = readVerified("module", body, layer.Digest, layer.Size)
	}
	return manifest, wasm, err
}

func readVerified(what string, body io.ReadCloser, want digest.Digest, limit int64) ([]byte, error) {
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the %s: %w", what, err)
	case int64(len(data)) > limit:
		return nil, fmt.Errorf("the %s is longer than %d bytes", what, limit)
	case digest.FromBytes(data) != want:
		return nil, fmt.Errorf("the registry sent a %s with the wrong digest, %s instead of %s; push it again", what, digest.FromBytes(data), want)
	}
	return data, nil
}

// moduleOf also accepts the layer types of earlier layouts, which end in +wasm.
func moduleOf(encoded []byte) (layer ocispec.Descriptor, err error) {
	var manifest ocispec.Manifest
	if err := json.Unmarshal(encoded, &manifest); err != nil {
		return layer, fmt.Errorf("its manifest is malformed: %w", err)
	}
	modules := 0
	for _, candidate := range manifest.Layers {
		if candidate.MediaType == layerType || strings.HasSuffix(candidate.MediaType, "+wasm") {
			layer, modules = candidate, modules+1
		}
	}
	switch {
	case modules != 1:
		return layer, fmt.Errorf(`it has %d layers of type %s instead of one; make it with "inlayctl plugin push"`, modules, layerType)
	case layer.Size < 0 || layer.Size > sandbox.MaxModuleBytes:
		return layer, fmt.Errorf("its module has %d bytes, but the limit is %d MiB", layer.Size, sandbox.MaxModuleBytes>>20)
	case layer.Digest.Validate() != nil:
		return layer, fmt.Errorf("its module has the malformed digest %.80q", layer.Digest)
	}
	return layer, nil
}
