// Image builds Inlay's container image without Docker and without a base image. The libraries come from this
// machine's Debian packages, which the binary was linked against.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	program = "usr/bin/inlay"
	user    = "65532"
)

func main() {
	binary := flag.String("binary", "bin/inlay", "the inlay binary, built for this machine")
	tag := flag.String("tag", "", "the image's name")
	output := flag.String("o", "bin/inlay-image.tar", "the file to write, in the format of docker save")
	flag.Parse()
	if err := build(*binary, *tag, *output); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func build(binary, tag, output string) error {
	reference, err := name.NewTag(tag)
	if err != nil {
		return fmt.Errorf("the tag %q is not like localhost/inlay:v0.1.0: %w", tag, err)
	}
	base, err := system()
	if err != nil {
		return err
	}
	content, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	own := tree{program: {mode: 0o755, content: content}}
	if err := base.provides(base, own); err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + program}, User: user + ":" + user, Env: []string{"PATH=/usr/bin"},
			Labels: map[string]string{"org.opencontainers.image.title": "Inlay", "org.opencontainers.image.version": reference.TagStr()},
		},
	})
	for _, files := range []tree{base, own} {
		var layer v1.Layer
		if err == nil {
			layer, err = files.layer()
		}
		if err == nil {
			image, err = mutate.AppendLayers(image, layer)
		}
	}
	if err != nil {
		return err
	}
	return tarball.WriteToFile(output, reference, image)
}

// layer has no times and a fixed order, so the same files give the same digest.
func (t tree) layer() (v1.Layer, error) {
	var compressed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&compressed, gzip.BestSpeed) // The level is valid.
	archive := tar.NewWriter(zipper)
	for _, path := range t.paths() {
		f, isFile := t[path]
		header := &tar.Header{Name: path, Mode: f.mode, Size: int64(len(f.content)), Linkname: f.link}
		switch {
		case !isFile:
			header.Typeflag, header.Mode = tar.TypeDir, 0o755
		case f.folder:
			header.Typeflag = tar.TypeDir
		case f.link != "":
			header.Typeflag, header.Mode = tar.TypeSymlink, 0o777
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.content); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(archive.Close(), zipper.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed.Bytes())), nil })
}
