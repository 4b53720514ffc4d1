package pluginset

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci/ocitest"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// talker logs a line in every call, and answers with its manifest.
func talker(t *testing.T, role abi.Role, line string) []byte {
	t.Helper()
	const call, at = 0x10, 1024
	answer, err := (&abi.Answer{Manifest: &abi.Manifest{Name: "talker", Roles: []abi.Role{role}}}).MarshalVT()
	require.NoError(t, err)
	return wasmtest.Module{
		Imports: []wasmtest.Import{{Module: abi.ImportModule, Name: abi.ImportLog, Type: wasmtest.TypeLog}},
		Data:    slices.Concat(make([]byte, at), answer, []byte(line)),
		Call:    slices.Concat(wasmtest.I32(int32(at+len(answer))), wasmtest.I32(int32(len(line))), []byte{call, 0}, wasmtest.I64(at<<32|int64(len(answer)))),
	}.Bytes()
}

// Like the daemon's, the context here carries no logger.
func TestWhatAPluginPrintsReachesTheLogFromEverySource(t *testing.T) {
	var log strings.Builder
	klog.SetLogger(funcr.New(func(_, line string) { log.WriteString(line) }, funcr.Options{}))
	t.Cleanup(klog.ClearLogger)
	registry := ocitest.Start(t, ocitest.Options{})
	for _, role := range []abi.Role{abi.Role_ROLE_SCORE, abi.Role_ROLE_DEVICE, abi.Role_ROLE_QUOTA, abi.Role_ROLE_QUEUE} {
		name, path := guest.RoleName(role), filepath.Join(t.TempDir(), "talker.wasm")
		require.NoError(t, os.WriteFile(path, talker(t, role, name+" file"), 0o600))
		r, err := New(t.Context(), Options{CacheDir: wasmtest.CacheDir(t), Files: []File{{Source: pluginfile.Source{Path: path}}}})
		require.NoError(t, err)
		f := fetcher{set: r, spec: Spec{Image: registry.Push(t, name, talker(t, role, name+" resource")), PlainHTTP: true}}
		_, _, err = f.load(t.Context())
		require.NoError(t, err)
		require.Contains(t, log.String(), `"plugin"="talker" "text"="`+name+` resource"`)
		require.Contains(t, log.String(), `"plugin"="talker" "text"="`+name+` file"`)
	}
}
