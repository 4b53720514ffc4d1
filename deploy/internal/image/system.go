package main

import (
	"bytes"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// packages are what the binary and the vendors' libraries load. The Dockerfile has the same.
var packages = []string{"libc6", "libgcc-s1", "libstdc++6", "libdrm2", "libdrm-amdgpu1"}

// authorities are for pulling plugins from registries.
const authorities = "etc/ssl/certs/ca-certificates.crt"

// library matches what is in the loader's own folders, and so leaves out character sets and locales.
var library = regexp.MustCompile(`^usr/lib(64|/[^/]+-linux-gnu)?/[^/]+\.so[.0-9]*$`)

type file struct {
	mode    int64
	content []byte
	link    string
	folder  bool
}

// A tree holds files by their paths, without the first slash.
type tree map[string]file

// system returns all of the image but Inlay.
func system() (tree, error) {
	t := tree{
		"lib": {link: "usr/lib"}, "lib64": {link: "usr/lib64"}, "usr/lib64": {folder: true, mode: 0o755}, "tmp": {folder: true, mode: 0o1777},
		"etc/passwd": {mode: 0o644, content: []byte("root:x:0:0::/root:/nonexistent\nnonroot:x:" + user + ":" + user + "::/nonexistent:/nonexistent\n")},
		"etc/group":  {mode: 0o644, content: []byte("root:x:0:\nnonroot:x:" + user + ":\n")},
	}
	for _, name := range packages {
		if err := t.addPackage(name); err != nil {
			return nil, fmt.Errorf("package %s: %w; on Debian or Ubuntu run apt-get install %s, and elsewhere use the Dockerfile",
				name, err, strings.Join(packages, " "))
		}
	}
	for _, name := range []string{authorities, "etc/os-release"} {
		if err := t.copy(name, "/"+name); err != nil {
			return nil, err
		}
	}
	return t, t.addLoaderCache()
}

// addLoaderCache adds ld.so.cache. NVIDIA's container hook updates only a cache that exists, and without that the
// loader finds none of the driver's libraries in a folder such as /usr/lib64.
func (t tree) addLoaderCache() error {
	t["etc/ld.so.conf"] = file{mode: 0o644, content: []byte("include /etc/ld.so.conf.d/*.conf\n")}
	t["etc/ld.so.conf.d"] = file{folder: true, mode: 0o755}
	root, err := os.MkdirTemp("", "inlay-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(root)
	for _, name := range t.paths() {
		switch f, isFile := t[name]; {
		case !isFile || f.folder:
			err = os.Mkdir(path.Join(root, name), 0o755)
		case f.link != "":
			err = os.Symlink(f.link, path.Join(root, name))
		default:
			err = os.WriteFile(path.Join(root, name), f.content, 0o644)
		}
		if err != nil {
			return err
		}
	}
	if output, err := exec.Command("/sbin/ldconfig", "-X", "-r", root).CombinedOutput(); err != nil {
		return fmt.Errorf("ldconfig: %w: %s", err, output)
	}
	return t.copy("etc/ld.so.cache", path.Join(root, "etc/ld.so.cache"))
}

// addPackage adds a package's libraries, its licence, and its record for scanners.
func (t tree) addPackage(name string) error {
	qualified := name + ":" + runtime.GOARCH
	status, err := exec.Command("dpkg-query", "--status", qualified).Output()
	if err != nil {
		return err
	}
	t["var/lib/dpkg/status.d/"+name] = file{mode: 0o644, content: status}
	listing, err := exec.Command("dpkg-query", "--listfiles", qualified).Output()
	if err != nil {
		return err
	}
	for source := range strings.FieldsSeq(string(listing)) {
		target := "usr" + strings.TrimPrefix(source, "/usr")
		if !library.MatchString(target) {
			continue
		}
		if link, notLink := os.Readlink(source); notLink == nil {
			t[target] = file{link: link}
		} else if err := t.copy(target, source); err != nil {
			return err
		}
	}
	licence := "usr/share/doc/" + name + "/copyright"
	return t.copy(licence, "/"+licence)
}

func (t tree) copy(target, source string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(source)
	t[target] = file{mode: int64(info.Mode().Perm()), content: content}
	return err
}

// paths lists the files and the folders above them, each folder before what is in it.
func (t tree) paths() []string {
	all := map[string]bool{}
	for name := range t {
		for ; name != "."; name = path.Dir(name) {
			all[name] = true
		}
	}
	return slices.Sorted(maps.Keys(all))
}

// provides fails if a program or library of the users needs a library that t lacks.
func (t tree) provides(users ...tree) error {
	present := map[string]bool{}
	for name := range t {
		present[path.Base(name)] = true
	}
	for _, files := range users {
		for name, f := range files {
			if f.link != "" || name != program && !library.MatchString(name) {
				continue
			}
			var needed []string
			object, err := elf.NewFile(bytes.NewReader(f.content))
			if err == nil {
				needed, err = object.ImportedLibraries()
			}
			if err != nil {
				return fmt.Errorf("%s is not a Linux program or library: %w", name, err)
			}
			if i := slices.IndexFunc(needed, func(name string) bool { return !present[name] }); i >= 0 {
				return fmt.Errorf("%s needs %s, which is in none of %s", name, needed[i], strings.Join(packages, ", "))
			}
		}
	}
	return nil
}
