package qos

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// State is what must outlast a restart.
type State struct {
	// Plugin is the name of the plugin that PluginState is from.
	Plugin      string `json:"plugin,omitempty"`
	PluginState []byte `json:"pluginState,omitempty"`
	// Triggered holds the rules that are owed a RestoreTriggered event.
	Triggered []string `json:"triggered,omitempty"`
	// Lowered is by container id.
	Lowered map[string]Lowering `json:"lowered,omitempty"`
}

// A Lowering records that Inlay has a container's quota below what it was. Quotas are in microseconds.
type Lowering struct {
	Pod       types.UID `json:"pod"`
	Container string    `json:"container"`
	Original  int64     `json:"original"`
	// The record is saved before a write, which may then fail. So the quota is either of these.
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

func (s State) clone() State {
	lowered := make(map[string]Lowering, len(s.Lowered))
	maps.Copy(lowered, s.Lowered)
	s.Lowered = lowered
	return s
}

var errUnsaved = errors.New("the state cannot be saved, so no quota is changed")

func (l *Loop) save() error {
	a, b := l.State, l.saved
	if l.Save == nil || a.Plugin == b.Plugin && bytes.Equal(a.PluginState, b.PluginState) && slices.Equal(a.Triggered, b.Triggered) && maps.Equal(a.Lowered, b.Lowered) {
		return nil
	}
	state := l.State.clone()
	if err := l.Save(state); err != nil {
		return fmt.Errorf("%w: %w", errUnsaved, err)
	}
	l.saved = state
	return nil
}
