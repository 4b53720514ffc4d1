package configfile

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestJSONIsReadWithAllItsEscapesAndItsLines(t *testing.T) {
	root, err := ParseYAML("f", []byte("\t{\"a\\/b\": \"\\ud83d\\ude00\\u00e9\x7f\u0085\\\\u0041\\t\\\"\",\n\t\"c\": 1}"))
	require.NoError(t, err)
	var text string
	root.Read(Fields{"a/b": func(v Value) { text = v.Text() }})
	require.Equal(t, "😀é\x7f\u0085\\u0041\t\"", text)
	require.ErrorContains(t, root.Err(), `f line 2: unknown key "c"`)
}

func FuzzJSONStrings(f *testing.F) {
	f.Add(`"\ud83d\ude00\/\ud800\u2028\u0000"`)
	f.Fuzz(func(t *testing.T, literal string) {
		var want *string
		if json.Unmarshal([]byte(literal), &want) != nil || want == nil {
			return
		}
		root, err := ParseYAML("f", []byte(literal))
		require.NoError(t, err)
		require.Equal(t, *want, root.node.Value)
	})
}

func TestAFileOverTheLimitIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "large")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, 1<<20+1))
	_, err := ReadFile(path, 1<<20)
	require.ErrorContains(t, err, "larger than the limit of 1 MiB")
}

func TestDecodeNamesThePlaceAndTheCause(t *testing.T) {
	for text, says := range map[string]string{
		`{"metadata": {"labels": {"commit": "123e4567"}}, "spec": {"overhead": {"cpu": 1e3, "memory": null}}}`: "",
		`{"spec": {"overhead": {"cpu": "1e-999999999"}, "overhead": {"cpu": 1}}}`:                              "",
		`{"spec": {"nodeSelecter": {}}}`:                              `unknown key "spec.nodeSelecter"; did you mean "nodeSelector"?`,
		`{"spec": {"nodeName": "a", "NodeName": "b"}}`:                `spec.nodeName is given twice, as "NodeName" and "nodeName"; keep one`,
		`{"name": "only in metadata"}`:                                `unknown key "name"`,
		`{"kind": "Pod", "colour": 1}`:                                `unknown key "colour"`,
		`{"spec": {"OVERHEAD": {"cpu": 1e999}}}`:                      `spec.overhead["cpu"]: 1e999 is not a usable amount; an exponent has at most two digits`,
		`{"spec": {"volumes": [{"emptyDir": {"sizeLimit": "8GB"}}]}}`: `spec.volumes[0].emptyDir.sizeLimit: "8GB" is not a usable amount; write one such as 2, "500m" or "8Gi"`,
		`{"spec": {"schedulerName": 1}}`:                              "spec.schedulerName must be text, in quotes, not this number",
		`[]`:                                                          "it must be a set of key: value lines, not this array",
		`{} {}`:                                                       "invalid character '{' after top-level value",
	} {
		unknown, err := Decode([]byte(text), "", &corev1.Pod{})
		for _, key := range unknown {
			err = errors.Join(err, key)
		}
		if says == "" {
			require.NoError(t, err, text)
		} else {
			require.EqualError(t, err, says, text)
		}
	}
}
