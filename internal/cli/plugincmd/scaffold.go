package plugincmd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	plugins "github.com/inlay-scheduler/inlay/plugins-wasm"
)

const (
	// sdkFolder holds a new plugin's copy of the SDK.
	sdkFolder = "inlay-sdk"
	// placeholder is the plugin's name in the templates.
	placeholder = "my-plugin"
	module      = "github.com/inlay-scheduler/inlay"
	// goVersion is the first with go:wasmexport.
	goVersion = "1.24"
)

const goMod = `module example.com/` + placeholder + `

go ` + goVersion + `

require ` + module + ` v0.0.0

replace ` + module + ` => ./` + sdkFolder + `
`

const cargoToml = `[package]
name = "plugin-` + placeholder + `"
version = "0.1.0"
edition = "2024"

[lib]
crate-type = ["cdylib"]

[dependencies]
inlay-sdk = { path = "` + sdkFolder + `" }

[profile.release]
codegen-units = 1
lto = true
strip = true

[workspace]
`

// files maps paths with slashes to contents.
type files map[string][]byte

// A language says what a new plugin consists of.
type language struct {
	source, test string
	files        func(role string) (files, error)
}

var languages = map[string]language{
	"go": {"main.go", "go test", func(role string) (files, error) {
		f := files{"go.mod": []byte(goMod), ".gitignore": []byte("*.wasm\n"), sdkFolder + "/go.mod": []byte("module " + module + "\n\ngo " + goVersion + "\n")}
		err := errors.Join(f.copy("templates/go/"+role, "."), f.copy("abi", sdkFolder+"/plugins-wasm/abi"), f.copy("sdk/go", sdkFolder+"/plugins-wasm/sdk/go"))
		const messages = sdkFolder + "/plugins-wasm/abi/inlay.pb.go"
		f[messages] = bytes.Replace(f[messages], []byte(`"github.com/aperturerobotics/protobuf-go-lite"`), []byte(`"`+module+`/plugins-wasm/abi/internal/wire"`), 1)
		return f, err
	}},
	"rust": {"src/lib.rs", "cargo test", func(role string) (files, error) {
		f := files{"Cargo.toml": []byte(cargoToml), ".gitignore": []byte("*.wasm\n/target/\n")}
		return f, errors.Join(f.copy("templates/rust/src/"+role+".rs", "src/lib.rs"), f.copy("sdk/rust", sdkFolder))
	}},
}

// roles lists the roles that have templates.
func roles() (names []string) {
	entries, _ := plugins.Sources.ReadDir("templates/go") // It is embedded.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// copy takes a file or folder of the embedded sources, less the SDK's own tests.
func (f files) copy(from, to string) error {
	return fs.WalkDir(plugins.Sources, from, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && (!strings.HasPrefix(to, sdkFolder) || !strings.HasSuffix(name, "_test.go")) {
			f[path.Join(to, strings.TrimPrefix(name, from))], err = plugins.Sources.ReadFile(name)
		}
		return err
	})
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// nameFor makes a valid plugin name of a folder's.
func nameFor(dir string) string {
	const longest = 63
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	name := notInNames.ReplaceAllString(strings.ToLower(filepath.Base(dir)), "-")
	return cmp.Or(strings.Trim(name[:min(len(name), longest)], "-"), placeholder)
}

// scaffold writes a plugin that builds with no download. It changes no file that exists.
func scaffold(dir, lang, role string) error {
	if _, known := languages[lang]; !known {
		return fmt.Errorf("--lang is %.40q; write one of %s", lang, strings.Join(slices.Sorted(maps.Keys(languages)), ", "))
	}
	if !slices.Contains(roles(), role) {
		return fmt.Errorf("--role is %.40q; write one of %s", role, strings.Join(roles(), ", "))
	}
	contents, err := languages[lang].files(role)
	if err != nil {
		return err
	}
	existing, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range existing {
		if !strings.HasPrefix(entry.Name(), ".") {
			return fmt.Errorf("%s already holds %q; choose a new or empty folder", dir, entry.Name())
		}
		delete(contents, entry.Name())
	}
	name := []byte(nameFor(dir))
	for file, content := range contents {
		target := filepath.Join(dir, filepath.FromSlash(file))
		if err := os.MkdirAll(filepath.Dir(target), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(target, bytes.ReplaceAll(content, []byte(placeholder), name), 0o666); err != nil {
			return err
		}
	}
	return nil
}
