package grant

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"
)

const storeVersion = 1

type stored struct {
	Version int    `json:"version"`
	Grants  Grants `json:"grants"`
}

// A Store keeps grants in a folder, which it has to itself until it is closed.
type Store struct {
	dir  *os.File
	path string
}

// Open returns the store in a folder, and what it holds.
func Open(dir string) (*Store, Grants, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, nil, err
	}
	s := &Store{dir: folder, path: filepath.Join(dir, "grants.json")}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, nil, errors.Join(fmt.Errorf("cannot lock %s (%w); stop the agent that uses it", dir, err), s.Close())
	}
	grants, err := s.load()
	if err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	return s, grants, nil
}

func (s *Store) load() (Grants, error) {
	const wayOut = "remove it, after which new AMD compute masks may overlap those of running pods"
	data, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var content stored
	err = json.Unmarshal(data, &content)
	switch {
	case content.Version > storeVersion:
		return nil, fmt.Errorf("%s has version %d, but this agent reads %d; run a newer agent, or %s", s.path, content.Version, storeVersion, wayOut)
	case err != nil || content.Version != storeVersion || slices.Contains(content.Grants, nil):
		return nil, fmt.Errorf("%s is damaged (%w); %s", s.path, cmp.Or(err, errors.New("it is not a list of grants")), wayOut)
	}
	return content.Grants, nil
}

// Save replaces the stored grants. After a crash the store holds either these or the earlier ones.
func (s *Store) Save(grants Grants) error {
	data, err := json.Marshal(stored{Version: storeVersion, Grants: grants})
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(s.path, data, 0o644, renameio.WithTempDir(s.dir.Name())); err != nil {
		return err
	}
	return s.dir.Sync()
}

// Close releases the folder.
func (s *Store) Close() error { return s.dir.Close() }
