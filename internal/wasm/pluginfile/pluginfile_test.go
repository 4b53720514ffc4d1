package pluginfile

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestParse(t *testing.T) {
	odd := write(t, "a,weight=2.wasm", "")
	for flag, want := range map[string]Source{
		"a.wasm":                    {Path: "a.wasm"},
		odd:                         {Path: odd},
		"a,b.wasm,config=c,d.yaml":  {Path: "a,b.wasm", ConfigPath: "c,d.yaml"},
		"a.wasm,weight=0,shadow":    {Path: "a.wasm", Settings: Settings{Weight: new(0), Shadow: true}},
		"a=b, failurePolicy=Ignore": {Path: "a=b", Settings: Settings{FailurePolicy: Ignore}},
	} {
		got, err := Parse(flag)
		require.NoError(t, err, flag)
		require.Equal(t, want, got)
	}
	for flag, says := range map[string]string{
		"":                      "names no file",
		"a,wieght=2":            "did you mean weight?",
		"a,colour=red":          "is not an option; write FILE[",
		"a,weight=1.5":          "a whole number",
		"a,weight=101":          "write 0 to 100",
		"a,failurePolicy=Retry": "write Fail or Ignore",
		"a,shadow=maybe":        "write true or false",
	} {
		_, err := Parse(flag)
		require.ErrorContains(t, err, says)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a.wasm,config=c,weight=3,shadow")
	f.Fuzz(func(t *testing.T, flag string) {
		if source, err := Parse(flag); err == nil {
			require.NotEmpty(t, source.Path)
			require.NoError(t, source.Validate())
		}
	})
}

func TestConfigurationsAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{`{"cap": 9007199254740993}`, "\ufeffcap: 9007199254740993\r\n", "{\n\t\"cap\": 9007199254740993\n}"} {
		config, err := ReadConfig(write(t, "c", text))
		require.NoError(t, err, text)
		require.Equal(t, `{"cap":9007199254740993}`, string(config))
	}
	config, err := ReadConfig(write(t, "c", `{"label": "example.com\/\ud83d\ude00"}`))
	require.NoError(t, err)
	require.Equal(t, `{"label":"example.com/😀"}`, string(config))
	config, err = ReadConfig(write(t, "c", "{a: 007, b: '010', c: 0x10, d: 0.10, e: yes, 'on': 0, 8: 0, 1.5: 0}"))
	require.NoError(t, err)
	require.JSONEq(t, `{"a": 7, "b": "010", "c": 16, "d": 0.1, "e": true, "on": 0, "8": 0, "1.5": 0}`, string(config))
	for text, says := range map[string]string{
		"": "is empty", "a: 1\n---\nb: 2": "line 2: a second document", "a: 1\na: 2": "already set", "cap = 4": "must hold an object",
		"label: a\ncards: 010":      "line 2: YAML takes 010 for octal, which makes it 8; write 10",
		"tiers: [{cards: [-0_12]}]": "YAML takes -0_12 for octal, which makes it -10; write -12",
		"prices: {se: 1, no: 2}":    "line 1: YAML does not keep the key no as it is written; put it in quotes",
		"drivers: {1.10: old}":      "the key 1.10",
	} {
		_, err := ReadConfig(write(t, "c", text))
		require.ErrorContains(t, err, says)
	}
}

func TestWatchSeesEachKindOfChange(t *testing.T) {
	source := Source{Path: write(t, "a.wasm", "one"), ConfigPath: write(t, "c.yaml", "a: 1")}
	changes := make(chan string, 10)
	go source.Watch(t.Context(), source.Stamp(), func() {
		wasm, config, _ := source.Read()
		changes <- string(wasm) + string(config)
	})
	expect := func(want string) {
		t.Helper()
		for deadline := time.After(time.Minute); ; {
			select {
			case got := <-changes:
				if got == want {
					return
				}
			case <-deadline:
				t.Fatalf("never saw %q", want)
			}
		}
	}
	require.NoError(t, os.WriteFile(source.Path, []byte("longer"), 0o600))
	expect(`longer{"a":1}`)
	require.NoError(t, os.Rename(write(t, "next.yaml", "a: 2"), source.ConfigPath))
	expect(`longer{"a":2}`)
	require.NoError(t, os.Remove(source.Path))
	expect(`{"a":2}`)
	require.NoError(t, os.Symlink(write(t, "linked.wasm", "linked"), source.Path))
	expect(`linked{"a":2}`)
}
