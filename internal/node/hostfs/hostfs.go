// Package hostfs reaches a machine's files from a container that has them mounted under one folder.
package hostfs

import (
	"os"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// A Root is the clean, absolute path of the folder that stands for the machine's /. Empty means / itself.
type Root string

// Local returns the path under which this process finds one of the machine's. It follows links as the machine would,
// since an absolute one would otherwise lead into the container.
func (r Root) Local(path string) string {
	if r == "" || r == "/" {
		return path
	}
	local, err := securejoin.SecureJoin(string(r), path)
	if err != nil {
		return filepath.Join(string(r), path) // Using it fails for the same cause, such as a loop of links.
	}
	return local
}

// OnHost is the inverse of Local. It leaves a path outside the root as it is.
func (r Root) OnHost(local string) string {
	if rest, inside := strings.CutPrefix(local, string(r)+"/"); inside {
		return "/" + rest
	}
	return local
}

// Has reports whether one of the machine's paths leads to anything.
func (r Root) Has(path string) bool {
	_, err := os.Stat(r.Local(path))
	return err == nil
}
