package protect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/inlay-scheduler/inlay/internal/node/qos"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const storeVersion = 1

type stored struct {
	Version int `json:"version"`
	qos.State
}

// A store is the path of the file that keeps the loop's state.
type store string

func (s store) load() (qos.State, error) {
	const wayOut = "remove it, after which throttled containers stay so until they restart"
	text, err := os.ReadFile(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return qos.State{}, nil
	} else if err != nil {
		return qos.State{}, err
	}
	var content stored
	err = json.Unmarshal(text, &content)
	for id, record := range content.Lowered {
		if record.Original < abi.MinQuota && record.Original != abi.NoQuota {
			err = fmt.Errorf("container %.80q has an original quota of %d", id, record.Original)
		}
	}
	if content.Version > storeVersion {
		return qos.State{}, fmt.Errorf("%s has version %d, but this agent reads %d; run a newer agent, or %s", s, content.Version, storeVersion, wayOut)
	}
	if err != nil || content.Version != storeVersion {
		return qos.State{}, fmt.Errorf("%s is damaged (%w); %s", s, cmp.Or(err, errors.New("it has no version")), wayOut)
	}
	return content.State, nil
}

// save leaves either this state or the earlier one after a crash. A power cut may lose the rename, but it also
// restarts every container with its own quota.
func (s store) save(state qos.State) error {
	data, err := json.Marshal(stored{storeVersion, state})
	if err != nil {
		return err
	}
	return renameio.WriteFile(string(s), append(data, '\n'), 0o644, renameio.WithTempDir(filepath.Dir(string(s))))
}
