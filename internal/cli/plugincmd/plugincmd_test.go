package plugincmd

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/cli/plugincmd/check"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci/ocitest"
)

// plugin runs "inlayctl plugin".
func plugin(t *testing.T, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, log bytes.Buffer
	command := Command()
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetArgs(args)
	command.SetOut(&out)
	command.SetErr(&log)
	err = command.ExecuteContext(t.Context())
	return out.String(), log.String(), err
}

func succeeds(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, err := plugin(t, args...)
	require.NoError(t, err, stdout+stderr)
	return stdout
}

func checked(t *testing.T, args ...string) (report check.Report, err error) {
	t.Helper()
	stdout, _, err := plugin(t, append([]string{"check", "--json"}, args...)...)
	require.NoError(t, json.Unmarshal([]byte(stdout), &report), err)
	return report, err
}

func write(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// offline takes every module and crate away from the compilers.
func offline(t *testing.T, lang string) {
	t.Helper()
	if lang == "rust" && !wasmtest.HasRust(t) {
		testkit.Lacks(t, "cargo, with the target "+rustTarget)
	}
	t.Setenv("GOPROXY", "off")
	t.Setenv("CARGO_NET_OFFLINE", "true")
	// Optimising is most of a build's time. The tutorial's test builds as users do.
	t.Setenv("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
	t.Setenv("CARGO_PROFILE_RELEASE_LTO", "false")
}

func TestEveryScaffoldBuildsOfflineAndPassesTheCheck(t *testing.T) {
	require.Subset(t, roles(), []string{"score", "device", "quota", "qos", "queue"})
	for lang := range languages {
		for _, role := range roles() {
			t.Run(lang+" "+role, func(t *testing.T) {
				offline(t, lang)
				dir, file := filepath.Join(t.TempDir(), "1st Policy (é)"), filepath.Join(t.TempDir(), "a b.wasm")
				succeeds(t, "new", dir, "--lang", lang, "--role", role)
				succeeds(t, "build", dir, "-o", file)
				report, err := checked(t, file)
				require.NoError(t, err, "%+v", report)
				require.Equal(t, []string{"1st-policy", role}, []string{report.Name, report.Role})
				require.NotEmpty(t, report.Operations)
				require.Zero(t, report.ClockReads)
				if lang == "go" {
					list := exec.CommandContext(t.Context(), "go", "list", "-C", dir, "-m", "-f", "{{.Path}}", "all")
					modules, err := list.Output()
					require.NoError(t, err)
					require.Equal(t, "example.com/1st-policy\n"+module+"\n", string(modules))
				}
			})
		}
	}
}

func TestTheExamplesWithSettingsPassTheCheck(t *testing.T) {
	for _, example := range []struct{ name, lang, reads string }{
		{"usercap", "go", `pod label "team"`},
		{"cheapest", "rust", `node label "team"`},
	} {
		t.Run(example.name, func(t *testing.T) {
			offline(t, example.lang)
			file := filepath.Join(t.TempDir(), "example.wasm")
			succeeds(t, "build", "../../../examples/"+example.name, "-o", file)
			config := write(t, "config.yaml", []byte("\ufefflabel: team\r\n"))
			require.Contains(t, succeeds(t, "check", file, "--config", config), example.reads)
		})
	}
}

func TestCheckFindsWhatIsWrong(t *testing.T) {
	scorer := write(t, "probe.wasm", withRole(t, kept(t, "rust"), "score"))
	report, err := checked(t, scorer)
	require.NoError(t, err)
	require.Equal(t, []string{"do"}, report.Manifest.PodLabels)
	require.Equal(t, []float32{31_000, 32_000}, report.ScoreRange)
	for _, operation := range report.Operations {
		require.Positive(t, min(operation.MeanFuel, operation.MemoryBytes), operation.Name)
	}

	// The probe then answers with all that it has been told, and does not invalidate.
	report, err = checked(t, scorer, "--value", "recall")
	require.ErrorContains(t, err, "with 0 faults")
	require.Contains(t, report.CacheDifferences.Examples[0], `with "do"="recall" on node-0`)
	require.Contains(t, report.RunDifferences.Examples[0], "but from a new instance")
	report, err = checked(t, write(t, "probe.wasm", withRole(t, kept(t, "rust"), "quota")))
	require.Error(t, err)
	require.Contains(t, report.RunDifferences.Examples[0], "claim 1 for pod")

	stdout, stderr, err := plugin(t, "check", scorer, "--value", "panic")
	require.ErrorContains(t, err, "with 5 faults")
	require.Contains(t, stdout, `pod small-share-12 with "do"="panic": it trapped (unreachable) after printing "panic: `)
	require.Contains(t, stderr, `"text"="panic: `)
}

func TestCheckExplainsTheClockInRust(t *testing.T) {
	offline(t, "rust")
	dir := filepath.Join(t.TempDir(), "timely")
	succeeds(t, "new", dir, "--lang", "rust", "--role", "qos")
	source, err := os.ReadFile(filepath.Join(dir, "src/lib.rs"))
	require.NoError(t, err)
	source = bytes.Replace(source, []byte("let high ="), []byte("let _ = std::time::SystemTime::now(); let high ="), 1)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "src/lib.rs"), source, 0o600))
	succeeds(t, "build", dir, "-o", dir+".wasm")
	stdout, _, err := plugin(t, "check", dir+".wasm")
	require.Error(t, err)
	require.Regexp(t, `Calls that read the clock: 5\. .* panics in Rust.*time_ms`, stdout)
}

func TestCheckNamesEachBadModulesFault(t *testing.T) {
	for _, bad := range wasmtest.BadModules() {
		stdout, _, err := plugin(t, "check", write(t, "bad.wasm", bad.Wasm))
		require.ErrorContains(t, err, "bad.wasm: ", bad.Name)
		require.Contains(t, stdout+err.Error(), bad.Cause, bad.Name)
	}
}

func TestPushPrintsANameThatPulls(t *testing.T) {
	registry, wasm := ocitest.Start(t, ocitest.Options{}), kept(t, "rust")
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	_, _, err := plugin(t, "push", write(t, "main.go", []byte("package main")), registry.Host+"/policy", "--plain-http")
	require.ErrorContains(t, err, "not WebAssembly")
	require.Zero(t, registry.Requests.Load())
	pinned := succeeds(t, "push", write(t, "probe.wasm", wasm), registry.Host+"/policy:v1", "--plain-http")
	pulled, err := oci.Puller{}.Pull(t.Context(), oci.Request{Reference: strings.TrimSuffix(pinned, "\n"), PlainHTTP: true})
	require.NoError(t, err)
	require.Equal(t, wasm, pulled)
}

func TestMistakesLoseNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("broken", 0o700))
	before := map[string]string{".gitignore": "mine", "broken/.gitignore": "mine", "notes.txt": "mine", "good.wasm": wasmtest.Header}
	for name, content := range before {
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
	succeeds(t, "new", "broken")
	require.NoError(t, os.WriteFile("broken/main.go", []byte("package main\nfunc main() { oops }"), 0o600))
	for line, want := range map[string]string{
		"new .":                         `already holds "broken"`,
		"new x --lang c":                "write one of go, rust",
		"new x --role ../go":            "write one of device, ",
		"new":                           "usage: plugin new DIR",
		"bild":                          `unknown command "bild"`,
		"build .":                       "neither Go files nor a Cargo.toml",
		"build notes.txt":               "give the plugin's folder",
		"build broken -o notes.txt":     "is not a module",
		"build broken -o absent/x.wasm": "cannot write",
		"build broken -o good.wasm":     "undefined: oops",
		"check absent.wasm":             "no such file",
	} {
		_, stderr, err := plugin(t, strings.Fields(line)...)
		require.Error(t, err, line)
		require.Contains(t, stderr+err.Error(), want, line)
	}
	for name, want := range before {
		content, err := os.ReadFile(name)
		require.NoError(t, err)
		require.Equal(t, want, string(content))
	}
	left, err := fs.Glob(os.DirFS("."), "*")
	require.NoError(t, err)
	require.Equal(t, []string{".gitignore", "broken", "good.wasm", "notes.txt"}, left)
}
