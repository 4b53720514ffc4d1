// Package version says what a binary was built from.
package version

import (
	"cmp"
	"runtime/debug"
)

// stamped is set by the linker where Go cannot see the repository.
var stamped string

// Inlay returns the release, or the pseudo-version of a commit.
func Inlay() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(stamped, info.Main.Version)
	}
	return stamped
}

// Kubernetes returns the release that is compiled in.
func Kubernetes() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "k8s.io/kubernetes" {
				return module.Version
			}
		}
	}
	return ""
}
