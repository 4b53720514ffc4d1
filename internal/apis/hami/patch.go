package hami

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
)

// A MetadataPatch is a merge patch of annotations and labels. A nil annotation is removed.
type MetadataPatch struct {
	// UID, if set, makes the patch fail on a later object of the same name.
	UID types.UID `json:"uid,omitempty"`
	// ResourceVersion, if set, makes the patch fail with a conflict on any other version of the object.
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
	Labels          map[string]string  `json:"labels,omitempty"`
}

// JSON returns the patch's body.
func (p MetadataPatch) JSON() []byte {
	body, _ := json.Marshal(map[string]MetadataPatch{"metadata": p}) // Strings always encode.
	return body
}
