// Package pluginfile reads the --plugin flag, and follows the files that it names.
package pluginfile

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/configfile"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

// Syntax is how the flag's value is written.
const Syntax = "FILE[,config=FILE][,weight=N][,failurePolicy=Fail|Ignore][,shadow=true]"

// MaxWeight is the most that a plugin's scores are multiplied by.
const MaxWeight = 100

// A FailurePolicy says what becomes of a question that makes a plugin fault.
type FailurePolicy string

// The failure policies.
const (
	Fail   FailurePolicy = "Fail"
	Ignore FailurePolicy = "Ignore"
)

// Settings are what the host is told about a plugin, wherever its module comes from.
type Settings struct {
	// Weight is 1 if absent. With 0 a plugin only refuses nodes.
	Weight        *int          `json:"weight,omitempty"`
	FailurePolicy FailurePolicy `json:"failurePolicy,omitempty"`
	Shadow        bool          `json:"shadow,omitempty"`
}

// Validate returns what is out of range.
func (s Settings) Validate() error {
	if s.Weight != nil && (*s.Weight < 0 || *s.Weight > MaxWeight) {
		return fmt.Errorf("weight is %d; write 0 to %d", *s.Weight, MaxWeight)
	}
	if !slices.Contains([]FailurePolicy{"", Fail, Ignore}, s.FailurePolicy) {
		return fmt.Errorf("failurePolicy is %.20q; write %s or %s", s.FailurePolicy, Fail, Ignore)
	}
	return nil
}

// A Source is a module on disk.
type Source struct {
	Path string `json:"path"`
	// ConfigPath names a file of JSON or YAML.
	ConfigPath string `json:"configFile,omitempty"`
	Settings
}

// Parse reads a value of the flag. One that names an existing file is taken whole, commas and all.
func Parse(flag string) (Source, error) {
	if _, err := os.Stat(flag); err == nil {
		return Source{Path: flag}, nil
	}
	var source Source
	var items []string
	for i, item := range strings.Split(flag, ",") {
		if i > 0 && !strings.Contains(item, "=") && item != "shadow" {
			items[len(items)-1] += "," + item
		} else {
			items = append(items, item)
		}
	}
	source.Path = items[0]
	for _, item := range items[1:] {
		key, value, stated := strings.Cut(item, "=")
		if !stated {
			value = "true"
		}
		if err := source.set(strings.TrimSpace(key), value); err != nil {
			return source, fmt.Errorf("--plugin %s: %w", source.Path, err)
		}
	}
	if source.Path == "" {
		return source, fmt.Errorf("--plugin names no file; write %s", Syntax)
	}
	return source, nil
}

func (s *Source) set(key, value string) (err error) {
	switch key {
	case "config":
		s.ConfigPath = value
	case "weight":
		weight, err := strconv.Atoi(value)
		if err != nil {
			return fmt.Errorf("weight is %.20q; write a whole number from 0 to %d", value, MaxWeight)
		}
		s.Weight = &weight
	case "failurePolicy":
		s.FailurePolicy = FailurePolicy(value)
	case "shadow":
		if s.Shadow, err = strconv.ParseBool(value); err != nil {
			return fmt.Errorf("shadow is %.20q; write true or false", value)
		}
	default:
		if near := configfile.Nearest(key, []string{"config", "weight", "failurePolicy", "shadow"}); near != "" {
			return fmt.Errorf("%.40q is not an option; did you mean %s?", key, near)
		}
		return fmt.Errorf("%.40q is not an option; write %s", key, Syntax)
	}
	return s.Validate()
}

// Read returns the module, and its configuration as JSON, or nil if it has none.
func (s Source) Read() (wasm, config []byte, err error) {
	if s.ConfigPath != "" {
		if config, err = ReadConfig(s.ConfigPath); err != nil {
			return nil, nil, err
		}
	}
	wasm, err = sandbox.ReadModule(s.Path)
	return wasm, config, err
}

// ReadConfig returns a file of JSON or YAML as JSON.
func ReadConfig(path string) ([]byte, error) {
	text, err := configfile.ReadFile(path, guest.MaxConfigBytes)
	if err != nil {
		return nil, err
	}
	config, err := yaml.YAMLToJSONStrict(configfile.AsYAML(text))
	// This parser's messages give the line, and it refuses what would lose text: an empty file, a second document.
	root, unclear := configfile.ParseYAML(path, text)
	if unclear == nil {
		unclear = cmp.Or(root.CheckKeys(), root.CheckNumbers())
	}
	if unclear != nil {
		return nil, unclear
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if !bytes.HasPrefix(config, []byte("{")) {
		return nil, fmt.Errorf("%s must hold an object of keys and values, in JSON or YAML", path)
	}
	return config, nil
}

// pollInterval is also how long a file must have been left alone. Polling works on every file system, and follows
// the symbolic links by which a mounted ConfigMap changes.
const pollInterval = 100 * time.Millisecond

// A Stamp tells versions of a source's files apart.
type Stamp [2]os.FileInfo

// Stamp is to be taken before Read.
func (s Source) Stamp() (stamp Stamp) {
	for i, path := range []string{s.Path, s.ConfigPath} {
		if path != "" {
			stamp[i], _ = os.Stat(path) // Read reports the error.
		}
	}
	return stamp
}

func (s Stamp) equal(other Stamp) bool {
	return slices.EqualFunc(s[:], other[:], func(a, b os.FileInfo) bool {
		return a == nil && b == nil || a != nil && b != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
	})
}

// Watch calls changed whenever the files have come to rest as something other than last, until ctx ends.
func (s Source) Watch(ctx context.Context, last Stamp, changed func()) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for before := last; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := s.Stamp()
		if now.equal(before) && !now.equal(last) {
			last = now
			changed()
		}
		before = now
	}
}
