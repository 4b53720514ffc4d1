package oci_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/wasm/oci"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci/ocitest"
)

var module = []byte("\x00asm\x01\x00\x00\x00")

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func send(t *testing.T, r *ocitest.Registry, method, path string, body []byte) []byte {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+r.Host+"/v2/policy/"+path, bytes.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Less(t, response.StatusCode, 300, string(answer))
	return answer
}

func TestAPushHasTheWasmArtifactLayout(t *testing.T) {
	r := ocitest.Start(t, ocitest.Options{})
	pinned := r.Push(t, "policy:v1", module)
	manifest := send(t, r, http.MethodGet, "manifests/v1", nil)
	require.Equal(t, r.Host+"/policy@"+digestOf(manifest), pinned)
	config := fmt.Appendf(nil, `{"architecture":"wasm","os":"wasip1","layerDigests":[%q]}`, digestOf(module))
	require.JSONEq(t, fmt.Sprintf(`{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
		"config": {"mediaType": "application/vnd.wasm.config.v0+json", "digest": %q, "size": %d},
		"layers": [{"mediaType": "application/wasm", "digest": %q, "size": 8, "annotations": {"org.opencontainers.image.title": "plugin.wasm"}}]}`,
		digestOf(config), len(config), digestOf(module)), string(manifest))
	require.Equal(t, config, send(t, r, http.MethodGet, "blobs/"+digestOf(config), nil))
	require.Equal(t, pinned, r.Push(t, "policy", module))

	_, err := oci.Push(t.Context(), oci.Request{Reference: pinned, PlainHTTP: true}, module)
	require.ErrorContains(t, err, "give a tag")
}

func TestTheCacheOutlastsTheRegistry(t *testing.T) {
	r := ocitest.Start(t, ocitest.Options{})
	request, puller := oci.Request{Reference: r.Push(t, "policy", module), PlainHTTP: true}, oci.Puller{CacheDir: t.TempDir()}
	pulls := func(p oci.Puller) {
		t.Helper()
		wasm, err := p.Pull(t.Context(), request)
		require.NoError(t, err)
		require.Equal(t, module, wasm)
	}
	pulls(puller)
	r.Down.Store(true)
	before := r.Requests.Load()
	pulls(puller)
	require.Equal(t, before, r.Requests.Load())

	file := filepath.Join(puller.CacheDir, "oci-v1", strings.TrimPrefix(digestOf(module), "sha256:"))
	require.FileExists(t, file)
	require.NoError(t, os.WriteFile(file, []byte("damaged"), 0o600))
	_, err := puller.Pull(t.Context(), request)
	require.ErrorContains(t, err, "503")
	r.Down.Store(false)
	pulls(puller)
	pulls(oci.Puller{})
	pulls(oci.Puller{CacheDir: file}) // No folder can be made there.
	r.Down.Store(true)
	pulls(puller)
}

func TestAnExpiredLoginStopsOnlyAPullThatNeedsOne(t *testing.T) {
	for _, public := range []bool{true, false} {
		r := ocitest.Start(t, ocitest.Options{User: "robot", Password: "right", Tokens: true, Public: public})
		request := oci.Request{Reference: r.Push(t, "policy", module), PlainHTTP: true, DockerConfigs: [][]byte{r.DockerConfig()}}
		wasm, err := oci.Puller{}.Pull(t.Context(), request)
		require.NoError(t, err, "a bearer token that expires during a pull is renewed")
		require.Equal(t, module, wasm)

		r.Expire()
		_, err = oci.Puller{}.Pull(t.Context(), request)
		if public {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, "renew a login that has expired")
		}
	}
}

func TestPullSecrets(t *testing.T) {
	r := ocitest.Start(t, ocitest.Options{User: "robot", Password: "right"})
	pinned := r.Push(t, "policy", module)
	secret := func(host, password string) []byte {
		return fmt.Appendf(nil, `{"auths":{%q:{"username":"robot","password":%q}}}`, host, password)
	}
	for name, test := range map[string]struct {
		secrets [][]byte
		want    string
	}{
		"none":                 {nil, "check pullSecrets"},
		"a wrong password":     {[][]byte{secret(r.Host, "wrong")}, "check pullSecrets"},
		"another registry's":   {[][]byte{secret("registry.example.com", "right")}, "check pullSecrets"},
		"a malformed one":      {[][]byte{fmt.Appendf(nil, `{"auths":{%q:{"auth":"cmlnaHQ="}}}`, r.Host)}, "pull secret 1 is not a Docker configuration"},
		"the second of two":    {[][]byte{secret(r.Host, "wrong"), r.DockerConfig()}, ""},
		"one that gives a URL": {[][]byte{secret("http://"+r.Host+"/v1/", "right")}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			wasm, err := oci.Puller{}.Pull(t.Context(), oci.Request{Reference: pinned, PlainHTTP: true, DockerConfigs: test.secrets})
			if test.want == "" {
				require.NoError(t, err)
				require.Equal(t, module, wasm)
				return
			}
			require.ErrorContains(t, err, test.want)
			require.NotContains(t, err.Error(), "right")
		})
	}
}

func TestAPushUsesTheSavedLogin(t *testing.T) {
	r, dir := ocitest.Start(t, ocitest.Options{User: "robot", Password: "right"}), t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	request := oci.Request{Reference: r.Host + "/policy", PlainHTTP: true}
	_, err := oci.Push(t.Context(), request, module)
	require.ErrorContains(t, err, "docker login")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), r.DockerConfig(), 0o600))
	_, err = oci.Push(t.Context(), request, module)
	require.NoError(t, err)
}

func TestPullsThatAreRefused(t *testing.T) {
	r := ocitest.Start(t, ocitest.Options{})
	good := r.Push(t, "policy", module)
	with := func(mediaType, digest string, size, padding int) string {
		manifest := fmt.Appendf(nil, `{"schemaVersion":2,%*s"layers":[{"mediaType":%q,"digest":%q,"size":%d}]}`, padding, "", mediaType, digest, size)
		manifest = append(manifest, bytes.Repeat([]byte(" "), padding)...)
		send(t, r, http.MethodPut, "manifests/"+digestOf(manifest), manifest)
		return r.Host + "/policy@" + digestOf(manifest)
	}
	r.Corrupt.Store(true)
	for want, reference := range map[string]string{
		"is not pinned by digest":            r.Host + "/policy:latest",
		"is not an image name":               r.Host + "/policy@sha256:abc",
		"starts with no registry's host":     "team/policy",
		"is longer than 1024 bytes":          r.Host + "/" + strings.Repeat("x", 2000),
		"has nothing with this digest":       r.Host + "/policy@" + digestOf(module),
		"a module with the wrong digest":     good,
		"0 layers of type application/wasm":  with("application/vnd.oci.image.layer.v1.tar+gzip", digestOf(module), 8, 0),
		"the limit is 64 MiB":                with("application/wasm", digestOf(module), 64<<20+1, 0),
		"malformed digest":                   with("application/wasm", "sha256:../../x", 8, 0),
		"manifest is longer than 1048576 by": with("application/wasm", digestOf(module), 8, 600_000),
	} {
		t.Run(want, func(t *testing.T) {
			puller := oci.Puller{CacheDir: t.TempDir()}
			_, err := puller.Pull(t.Context(), oci.Request{Reference: reference, PlainHTTP: true})
			require.ErrorContains(t, err, want)
			require.NoDirExists(t, filepath.Join(puller.CacheDir, "oci-v1"))
		})
	}
	_, err := oci.Puller{}.Pull(t.Context(), oci.Request{Reference: good})
	require.ErrorContains(t, err, "set plainHTTP")
}
