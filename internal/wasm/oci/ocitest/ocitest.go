// Package ocitest runs a registry on loopback, over plain HTTP.
package ocitest

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/inlay-scheduler/inlay/internal/wasm/oci"
)

// Options configures a Registry. With a User, every request needs basic authentication.
type Options struct {
	User, Password string
	// Tokens has clients exchange their login for bearer tokens instead, each of which expires after one download.
	// Public also gives tokens to clients without a login.
	Tokens, Public bool
}

// A Registry runs until its test ends.
type Registry struct {
	// Host is its address and port.
	Host string
	// Down makes it fail every request. Corrupt makes it change a byte of each blob that it serves.
	Down, Corrupt atomic.Bool
	// Requests counts all requests.
	Requests atomic.Int64

	options  Options
	password atomic.Pointer[string]
	tokens   sync.Map
	store    http.Handler
}

// Start returns an empty registry.
func Start(t testing.TB, options Options) *Registry {
	t.Helper()
	r := &Registry{options: options, store: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	r.password.Store(&options.Password)
	server := httptest.NewServer(http.HandlerFunc(r.serve))
	t.Cleanup(server.Close)
	r.Host = server.Listener.Addr().String()
	return r
}

// DockerConfig returns the .dockerconfigjson of a pull secret for the registry.
func (r *Registry) DockerConfig() []byte {
	login := base64.StdEncoding.EncodeToString([]byte(r.options.User + ":" + *r.password.Load()))
	return fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, r.Host, login)
}

// Expire ends the login that DockerConfig has returned so far, and starts another.
func (r *Registry) Expire() { r.password.Store(new(rand.Text())) }

// Push stores a module in a repository and returns the name that pins it.
func (r *Registry) Push(t testing.TB, repository string, wasm []byte) string {
	t.Helper()
	request := oci.Request{Reference: r.Host + "/" + repository, PlainHTTP: true, DockerConfigs: [][]byte{r.DockerConfig()}}
	pinned, err := oci.Push(t.Context(), request, wasm)
	if err != nil {
		t.Fatal(err)
	}
	return pinned
}

func (r *Registry) serve(w http.ResponseWriter, request *http.Request) {
	r.Requests.Add(1)
	user, password, hasLogin := request.BasicAuth()
	loggedIn := user == r.options.User && password == *r.password.Load()
	_, hasToken := r.tokens.Load(request.Header.Get("Authorization"))
	if request.Method == http.MethodGet {
		r.tokens.Delete(request.Header.Get("Authorization"))
	}
	switch {
	case r.Down.Load():
		http.Error(w, "the registry is down", http.StatusServiceUnavailable)
	case request.URL.Path == "/token" && (loggedIn || r.options.Public && !hasLogin):
		token := rand.Text()
		r.tokens.Store("Bearer "+token, true)
		fmt.Fprintf(w, `{"token":%q}`, token)
	case r.options.Tokens && !hasToken:
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token",service="test"`, r.Host))
		http.Error(w, "get a token first", http.StatusUnauthorized)
	case !r.options.Tokens && r.options.User != "" && !loggedIn:
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(w, "log in first", http.StatusUnauthorized)
	case r.Corrupt.Load() && request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/"):
		honest := httptest.NewRecorder()
		r.store.ServeHTTP(honest, request)
		body := honest.Body.Bytes()
		if len(body) > 0 {
			body[len(body)-1]++
		}
		maps.Copy(w.Header(), honest.Header())
		w.WriteHeader(honest.Code)
		_, _ = w.Write(body)
	default:
		r.store.ServeHTTP(w, request)
	}
}
