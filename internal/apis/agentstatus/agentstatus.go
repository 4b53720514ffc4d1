// Package agentstatus is what an agent says on its Node about how it serves the cards, for people and for
// `inlayctl doctor`.
package agentstatus

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// Key is the Node's annotation that holds a Status as JSON.
const Key = "inlay.dev/agent-status"

// A Status stays on the Node when its agent stops.
type Status struct {
	// Devices counts those that the agent found, healthy or not.
	Devices int `json:"devices"`
	// Problems say why cards on the PCI bus cannot be used, and what to do about it.
	Problems []string `json:"problems,omitempty"`
	// DRA is set if the agent offers the cards in ResourceSlices, and not as their device plugin.
	DRA bool `json:"dra,omitempty"`
	// ChangingOver lists the vendors whose cards take no pods until those that got them in the other way have ended.
	ChangingOver []string `json:"changingOver,omitempty"`
	// NVIDIA is nil on a node without NVIDIA's cards.
	NVIDIA *NVIDIA `json:"nvidia,omitempty"`
}

// NVIDIA says how containers get NVIDIA's cards.
type NVIDIA struct {
	// Strategy is a value of the agent's --device-list-strategy. It is empty if none would work.
	Strategy string `json:"strategy,omitempty"`
	// RuntimeHandler is set if only pods with a RuntimeClass of that handler get their cards.
	RuntimeHandler string `json:"runtimeHandler,omitempty"`
	// Library is the path of HAMi's limiting library. Without it the node offers only whole cards.
	Library string `json:"library,omitempty"`
}

const version = 1

type stored struct {
	Version int `json:"version"`
	Status
}

func (s Status) String() string {
	text, _ := json.Marshal(stored{version, s}) // It has only numbers and strings.
	return string(text)
}

// Of returns nil for a node on which no agent has run.
func Of(node *corev1.Node) (*Status, error) {
	text, found := node.Annotations[Key]
	if !found {
		return nil, nil
	}
	var status stored
	if err := json.Unmarshal([]byte(text), &status); err != nil {
		return nil, fmt.Errorf("annotation %s of node %s: %w", Key, node.Name, err)
	}
	if status.Version != version {
		return nil, fmt.Errorf("annotation %s of node %s has version %d, and this program reads %d", Key, node.Name, status.Version, version)
	}
	return &status.Status, nil
}
