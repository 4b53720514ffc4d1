package plugincmd

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const rustTarget = "wasm32-unknown-unknown"

// build compiles the plugin in dir, with the compiler's messages going to log. The output appears whole and only on
// success, since a scheduler may be following it.
func build(ctx context.Context, dir, output string, log io.Writer) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("give the plugin's folder: %w", err)
	}
	has := func(pattern string) bool {
		return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
			matches, _ := filepath.Match(pattern, entry.Name())
			return matches
		})
	}
	compile := compileGo
	switch {
	case has("Cargo.toml"):
		compile = compileRust
	case !has("*.go"):
		return fmt.Errorf(`%s has neither Go files nor a Cargo.toml; start a plugin with "inlayctl plugin new"`, dir)
	}
	if info, err := os.Stat(output); err == nil && (!info.Mode().IsRegular() || filepath.Ext(output) != ".wasm" && info.Size() > 0 && !isWasm(output)) {
		return fmt.Errorf("%s exists and is not a module; choose another file for -o", output)
	}
	if output, err = filepath.Abs(output); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(output), ".inlay-build-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", output, err)
	}
	defer os.RemoveAll(scratch)
	built := filepath.Join(scratch, "plugin.wasm")
	if err := compile(ctx, dir, built, log); err != nil {
		return err
	}
	if !isWasm(built) {
		return fmt.Errorf("%s did not compile to a module; a Go plugin is a main package", dir)
	}
	return os.Rename(built, output)
}

func isWasm(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var magic [4]byte
	_, err = io.ReadFull(file, magic[:])
	return err == nil && string(magic[:]) == "\x00asm"
}

func compileGo(ctx context.Context, dir, output string, log io.Writer) error {
	command := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=", "-buildmode=c-shared", "-o", output, ".")
	command.Dir, command.Stderr = dir, log
	command.Env = append(command.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0")
	if _, err := os.Stat(filepath.Join(dir, sdkFolder)); err == nil {
		command.Env = append(command.Env, "GOWORK=off") // A workspace further up does not know this module.
	}
	if err := command.Run(); err != nil {
		return fmt.Errorf("compiling %s, which needs Go %s or later: %w", dir, goVersion, err)
	}
	return nil
}

func compileRust(ctx context.Context, dir, output string, log io.Writer) error {
	command := exec.CommandContext(ctx, "cargo", "build", "--release", "--target", rustTarget, "--message-format", "json-render-diagnostics")
	command.Dir, command.Stderr = dir, log
	messages, err := command.Output()
	if err != nil {
		return fmt.Errorf("compiling %s, which needs cargo and the target %s: %w", dir, rustTarget, err)
	}
	// Settings and workspaces move the target folder, so only cargo knows where the module is.
	var modules []string
	for line := range bytes.Lines(messages) {
		var artifact struct{ Filenames []string }
		if json.Unmarshal(line, &artifact) == nil {
			modules = append(modules, slices.DeleteFunc(artifact.Filenames, func(name string) bool { return !strings.HasSuffix(name, ".wasm") })...)
		}
	}
	if len(modules) != 1 {
		return fmt.Errorf(`cargo made %d modules of %s instead of one; give one crate, with crate-type = ["cdylib"]`, len(modules), dir)
	}
	wasm, err := os.ReadFile(modules[0])
	if err != nil {
		return err
	}
	return os.WriteFile(output, wasm, 0o666)
}
