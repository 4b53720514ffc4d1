// Package snapshot saves what matters to scheduling of a live cluster, changes it, and makes it again elsewhere.
package snapshot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const (
	kind     = "InlaySnapshot"
	version  = 3
	maxBytes = 256 << 20
)

type header struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`
}

// A Snapshot holds API objects with only the fields that allow.go and allowdra.go list. The zero value is an empty cluster.
type Snapshot struct {
	header
	Taken metav1.Time `json:"taken"`
	// Notes says what of the cluster a simulation will lack.
	Notes []string `json:"notes,omitempty"`

	Namespaces        []*corev1.Namespace             `json:"namespaces"`
	PriorityClasses   []*schedulingv1.PriorityClass   `json:"priorityClasses"`
	Quotas            []*elasticquota.ElasticQuota    `json:"quotas"`
	ResourceQuotas    []*corev1.ResourceQuota         `json:"resourceQuotas"`
	PodGroups         []*PodGroup                     `json:"podGroups,omitempty"`
	DisruptionBudgets []*policyv1.PodDisruptionBudget `json:"disruptionBudgets,omitempty"`
	Nodes             []*corev1.Node                  `json:"nodes"`
	Pods              []*corev1.Pod                   `json:"pods"`

	DeviceClasses    []*resourcev1.DeviceClass     `json:"deviceClasses,omitempty"`
	DeviceTaintRules []*resourcev1.DeviceTaintRule `json:"deviceTaintRules,omitempty"`
	ResourceSlices   []*resourcev1.ResourceSlice   `json:"resourceSlices,omitempty"`
	ResourceClaims   []*resourcev1.ResourceClaim   `json:"resourceClaims,omitempty"`
}

// Write refuses a snapshot that Load would. Each object gets a line, for the sake of grep, diff and editors.
func (s *Snapshot) Write(out io.Writer) error {
	if err := s.checkSize(); err != nil {
		return err
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	// No string can hold this, since its quotes would be escaped.
	const start = `{"metadata":`
	if data = bytes.ReplaceAll(data, []byte(start), []byte("\n"+start)); len(data) >= maxBytes {
		return fmt.Errorf("the snapshot would take %d MiB, but the limit is %d", len(data)>>20, maxBytes>>20)
	}
	_, err = out.Write(append(data, '\n'))
	return err
}

// CheckTarget refuses a path at which a snapshot would replace anything but a snapshot or an empty file.
func CheckTarget(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().IsRegular() {
		if data, err := configfile.ReadFile(path, maxBytes); err == nil && (len(data) == 0 || checkHeader(path, data) == nil) {
			return nil
		}
	}
	return fmt.Errorf("%s exists and is not a snapshot that this inlayctl reads; choose another file", path)
}

// Load reads a snapshot's file.
func Load(path string) (*Snapshot, error) {
	data, err := configfile.ReadFile(path, maxBytes)
	if err != nil {
		return nil, err
	}
	return parse(path, data)
}

func checkHeader(path string, data []byte) error {
	var h header
	var syntax *json.SyntaxError
	switch err := json.Unmarshal(data, &h); {
	case errors.As(err, &syntax) && bytes.Contains(data, []byte(kind)):
		return configfile.Errorf(path, lineAt(data, syntax.Offset), "the snapshot is cut short or damaged: %w", err)
	case h.Kind != kind:
		return fmt.Errorf("%s is not a snapshot; make one with inlayctl snapshot", path)
	case err != nil || h.Version < 1:
		return fmt.Errorf("%s: version must be a number from 1 to %d", path, version)
	case h.Version > version:
		return fmt.Errorf("%s has version %d, but this inlayctl reads up to version %d; upgrade it, or take the snapshot again", path, h.Version, version)
	}
	return nil
}

func parse(path string, data []byte) (*Snapshot, error) {
	if err := checkHeader(path, data); err != nil {
		return nil, err
	}
	s, err := &Snapshot{}, checkOutline(data)
	if err == nil {
		var strict []error
		if strict, err = kjson.UnmarshalStrict(data, s); len(strict) > 0 {
			err = strict[0]
			// This decoder knows what was meant, but is too slow for every file.
			if unknown, _ := configfile.Decode(data, "", &Snapshot{}); len(unknown) > 0 {
				err = unknown[0]
			}
		}
	}
	if err == nil {
		err = s.check()
	}
	var mistyped *json.UnmarshalTypeError
	if errors.As(err, &mistyped) {
		return nil, fmt.Errorf("%s: %.200s cannot be this %.60s; see how inlayctl snapshot writes it", path, mistyped.Field, mistyped.Value)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %.300s", path, err.Error())
	}
	return s, nil
}

func lineAt(data []byte, offset int64) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
