// Gen compiles a built-in plugin into a gzipped module.
//
//	gen [-force] PACKAGE FILE
//
// Each Go release compiles the same source to other bytes. So the file records a digest of its source, and is
// left alone while that still matches.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	force := flag.Bool("force", false, "compile even if the source has not changed")
	flag.Parse()
	if err := run(context.Background(), flag.Arg(0), flag.Arg(1), *force); err != nil {
		fmt.Fprintln(os.Stderr, "gen:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, pkg, file string, force bool) error {
	if file == "" {
		return errors.New("usage: gen [-force] PACKAGE FILE")
	}
	digest, err := sourceDigest(ctx, pkg)
	if err != nil || !force && digest == recordedDigest(file) {
		return err
	}
	dir, err := os.MkdirTemp("", "inlay-gen-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	built := filepath.Join(dir, "module.wasm")
	if _, err := goWasm(ctx, "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=", "-buildmode=c-shared", "-o", built, pkg); err != nil {
		return err
	}
	module, err := os.ReadFile(built)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	writer.Comment = digest
	_, err = writer.Write(module)
	if err = errors.Join(err, writer.Close()); err != nil {
		return err
	}
	return os.WriteFile(file, packed.Bytes(), 0o644)
}

func goWasm(ctx context.Context, args ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, "go", args...)
	// A module records the flags that built it, and its bytes are to be the same for everyone.
	command.Env, command.Stderr = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0", "GOFLAGS="), os.Stderr
	return command.Output()
}

func sourceDigest(ctx context.Context, pkg string) (string, error) {
	const format = `{{if not .Standard}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	files, err := goWasm(ctx, "list", "-deps", "-f", format, pkg)
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	for file := range strings.Lines(string(files)) {
		source, err := os.ReadFile(strings.TrimSuffix(file, "\n"))
		if err != nil {
			return "", err
		}
		digest.Write(source)
	}
	return fmt.Sprintf("source sha256:%x", digest.Sum(nil)), nil
}

// recordedDigest returns "" for a file that is missing or damaged.
func recordedDigest(file string) string {
	packed, _ := os.ReadFile(file)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return ""
	}
	return reader.Comment
}
