//go:build linux

package node

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// image is BusyBox, which sleeps unless given a command. It is the sandbox's image too. Like a CUDA image it asks
// for all NVIDIA cards, and like HAMi's it has a library.
const image = "inlay.test/busybox:local"

type entry struct {
	name, link string
	content    []byte
}

func archive(t testing.TB, entries ...entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Mode: 0o755, Size: int64(len(e.content)), Linkname: e.link}
		if e.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		require.NoError(t, w.WriteHeader(header))
		_, err := w.Write(e.content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

func importImage(t testing.TB) {
	path, err := exec.LookPath("busybox")
	require.NoError(t, err)
	program, err := os.ReadFile(path)
	require.NoError(t, err)
	files := []entry{{name: "bin/"}, {name: "etc/"}, {name: "tmp/"}, {name: "bin/busybox", content: program}}
	files = append(files, entry{name: "k8s-vgpu/lib/nvidia/libvgpu.so.v2.8.0", content: []byte("libvgpu\n")})
	for applet := range strings.FieldsSeq("sh sleep cat env ls echo touch test true kill yes dd cp mv mkdir") {
		files = append(files, entry{name: "bin/" + applet, link: "busybox"})
	}
	layer := archive(t, files...)
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {"Env": ["PATH=/bin", "NVIDIA_VISIBLE_DEVICES=all"], "Cmd": ["sleep", "86400"]},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, image)
	saved := archive(t, entry{name: "layer.tar", content: layer}, entry{name: "config.json", content: config}, entry{name: "manifest.json", content: manifest})
	load(t, write(t, "image.tar", saved))
}

func load(t testing.TB, path string) {
	output, err := exec.CommandContext(t.Context(), "ctr", "--namespace", "k8s.io", "images", "import", "--snapshotter", "native", path).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
