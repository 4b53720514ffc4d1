package scheduler

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/pluginset"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci/ocitest"
)

func TestAPolicyDoesNotLapseWhenItsRegistryLoginExpires(t *testing.T) {
	registry := ocitest.Start(t, ocitest.Options{User: "reader", Password: "secret", Tokens: true})
	r := warmRig(t)
	compiled, _ := filepath.Glob(filepath.Join(r.options.CacheDir, "wazero-*"))
	// A new pod has an empty volume. Compiled modules are shared only to save time.
	startAfresh := func() {
		r.options.CacheDir = t.TempDir()
		for _, folder := range compiled {
			require.NoError(t, os.Symlink(folder, filepath.Join(r.options.CacheDir, filepath.Base(folder))))
		}
		r.start()
	}
	login := func(name string) {
		_, err := r.client.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{corev1.DockerConfigJsonKey: registry.DockerConfig()},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	reports := func(state pluginset.State, says string) {
		t.Helper()
		r.eventually("the status "+string(state), func() bool {
			status := getCustom[pluginset.Plugin](r, pluginset.Resource, "", "cap").Status
			return status.State == state && strings.Contains(status.LastError, says)
		})
	}
	restartExpired := func(pod string) {
		r.stop()
		registry.Expire()
		r.create(Pod(pod, GPU(1, 0, -1)))
		startAfresh()
		reports(pluginset.Failed, "no pod is scheduled until it runs again")
		reports(pluginset.Failed, "renew a login that has expired")
		require.ErrorContains(t, r.pluginSet.Missing(), "Plugin cap")
	}

	login("first")
	startAfresh()
	r.createCustom(pluginset.Resource, &pluginset.Plugin{
		TypeMeta: metav1.TypeMeta{APIVersion: "inlay.dev/v1alpha1", Kind: "Plugin"}, ObjectMeta: metav1.ObjectMeta{Name: "cap"},
		Spec: pluginset.Spec{
			Image: registry.Push(t, "usercap", wasmtest.Compile(t, "examples/usercap")), PlainHTTP: true,
			PullSecrets: []corev1.SecretReference{{Namespace: "default", Name: "first"}},
			Config:      &runtime.RawExtension{Raw: json.RawMessage(`{"cards":1}`)},
		},
	})
	reports(pluginset.Active, "")
	r.placed(Pod("within", GPU(1, 0, -1)))

	// The last good version is pulled with the new secret, although the new spec is of no use.
	restartExpired("beyond")
	login("second")
	r.patchCustom(pluginset.Resource, "", "cap", `{"spec":{"pullSecrets":[{"namespace":"default","name":"second"}],"config":{"crads":1}}}`)
	reports(pluginset.RolledBack, "crads")
	r.eventually("the refusal", func() bool { return strings.Contains(message(r.pod("beyond")), "UserAtCardCap") })

	restartExpired("waived")
	r.patchCustom(pluginset.Resource, "", "cap", `{"spec":{"failurePolicy":"Ignore"}}`)
	r.bound("beyond")
	require.NoError(t, r.pluginSet.Missing())
}
