package agentstatus

import (
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// IdleKey is the Node's annotation that holds an Idle as JSON.
const IdleKey = "inlay.dev/idle-pods"

const (
	// IdleVersion is that of the format.
	IdleVersion = 1
	// ShortestIdle is for how long a pod's cards must have done no work before it is listed.
	ShortestIdle = time.Minute
	// IdleRefresh is how often a list that is not empty is written, even if it is the same.
	IdleRefresh = 10 * time.Minute
)

// Idle lists a node's pods whose cards do no work.
type Idle struct {
	Version  int       `json:"version"`
	Measured time.Time `json:"measured"`
	Pods     []IdlePod `json:"pods,omitempty"`
}

// An IdlePod has done no work on any of its cards since some time.
type IdlePod struct {
	UID   types.UID `json:"uid"`
	Since time.Time `json:"since"`
	// Milli is what it holds, in thousandths of a card.
	Milli int64 `json:"gpuMilli"`
}

// Stale reports whether the agent has ceased to vouch for the pods.
func (i *Idle) Stale(now time.Time) bool {
	return len(i.Pods) > 0 && now.Sub(i.Measured) > IdleRefresh+2*time.Minute
}

// IdleOf returns nil for a node on which no agent has measured.
func IdleOf(node *corev1.Node) (*Idle, error) {
	text, found := node.Annotations[IdleKey]
	if !found {
		return nil, nil
	}
	var idle Idle
	if err := json.Unmarshal([]byte(text), &idle); err != nil {
		return nil, fmt.Errorf("annotation %s of node %s: %w", IdleKey, node.Name, err)
	}
	if idle.Version != IdleVersion {
		return nil, fmt.Errorf("annotation %s of node %s has version %d, and this program reads %d", IdleKey, node.Name, idle.Version, IdleVersion)
	}
	return &idle, nil
}
