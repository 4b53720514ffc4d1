package scheduler

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// keysWith returns the paths to the maps, in Inlay's own types, that have a key with some text in it.
func keysWith(text, path string, v reflect.Value, seen map[uintptr]bool) (paths []string) {
	follow := func(step string, to reflect.Value) { paths = append(paths, keysWith(text, path+step, to, seen)...) }
	switch kind := v.Kind(); {
	case kind == reflect.Pointer && seen[v.Pointer()]:
	case kind == reflect.Pointer:
		seen[v.Pointer()] = true
		follow("", v.Elem())
	case kind == reflect.Interface:
		follow("", v.Elem())
	case kind == reflect.Struct && strings.Contains(v.Type().PkgPath(), "inlay/host/scheduler") && v.Type() != reflect.TypeFor[driver]():
		for field, value := range v.Fields() {
			follow("."+field.Name, value)
		}
	case kind == reflect.Slice:
		for i := range v.Len() {
			follow("[]", v.Index(i))
		}
	case kind == reflect.Map:
		for key, value := range v.Seq2() {
			if key.Kind() == reflect.String && strings.Contains(key.String(), text) {
				paths = append(paths, path)
			}
			follow("[]", value)
		}
	}
	return paths
}

func TestNothingIsKeptOfADeletedNodeOrItsPods(t *testing.T) {
	r := newRig(t, Node("stays", "T4", 1), Node("doomed", "T4", 2)).virtual().withQuotas(cards("q", 0, 9)).start()
	r.run(gangOf("q", "g", 3, 1))
	r.create(sized("q", "urgent", 9, 2))
	r.awaitVictims("g-0", "g-1", "g-2")
	traces := func(text string) []string { return keysWith(text, "core", reflect.ValueOf(r.core), map[uintptr]bool{}) }
	require.NotEmpty(t, traces("doomed"))
	require.NotEmpty(t, traces("pods-"))

	require.NoError(t, r.client.CoreV1().Nodes().Delete(t.Context(), "doomed", metav1.DeleteOptions{}))
	r.removeAll("")
	r.pass(time.Minute)
	r.placed(Pod("next", wholeCard))
	r.remove("next")
	r.pass(time.Minute)
	require.Empty(t, traces("doomed"))
	require.Empty(t, traces("pods-"))
}
