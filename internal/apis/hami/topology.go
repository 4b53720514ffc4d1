package hami

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// TopologyKey is the node annotation that adds links, which HAMi's registration has no place for.
const TopologyKey = "inlay.dev/topology"

const topologyVersion = 1

// A Topology has a row of letters for each card, with one letter for its link to each card.
type Topology struct {
	Version int      `json:"version"`
	Cards   []string `json:"cards"`
	Links   []string `json:"links"`
}

func letter(link hal.Link) byte {
	switch link {
	case hal.PCIeSwitch:
		return 'p'
	case hal.XGMI:
		return 'x'
	case hal.NVLink:
		return 'n'
	}
	return '.'
}

// EncodeTopology returns the value of TopologyKey, or "" for devices without links.
func EncodeTopology(devices []hal.Device) (string, error) {
	if !slices.ContainsFunc(devices, func(d hal.Device) bool { return len(d.Links) > 0 }) {
		return "", nil
	}
	topology := Topology{Version: topologyVersion}
	for _, device := range devices {
		row := make([]byte, len(devices))
		for i, peer := range devices {
			row[i] = letter(device.Links[peer.ID])
		}
		topology.Cards, topology.Links = append(topology.Cards, device.ID), append(topology.Links, string(row))
	}
	value, err := json.Marshal(topology)
	return string(value), err
}

// DecodeTopology reads the value of TopologyKey.
func DecodeTopology(value string) (*Topology, error) {
	topology := &Topology{}
	if err := json.Unmarshal([]byte(value), topology); err != nil {
		return nil, err
	}
	if topology.Version != topologyVersion {
		return nil, fmt.Errorf("version %d is unknown; this scheduler reads version %d", topology.Version, topologyVersion)
	}
	n := len(topology.Cards)
	if len(topology.Links) != n || slices.ContainsFunc(topology.Links, func(row string) bool { return len(row) != n }) {
		return nil, fmt.Errorf("links must be %d rows of %d letters, one for each card", n, n)
	}
	return topology, nil
}

// Matrix returns the links between the cards with these ids, as abi.Card holds them. A link counts only as far as
// both ends report it; an unknown card or letter has none.
func (t *Topology) Matrix(ids []string) [][]byte {
	positions := make([]int, len(ids))
	for i, id := range ids {
		positions[i] = slices.Index(t.Cards, id)
	}
	matrix := make([][]byte, len(ids))
	for i, from := range positions {
		matrix[i] = make([]byte, len(ids))
		for j, to := range positions {
			if from >= 0 && to >= 0 && i != j {
				matrix[i][j] = byte(min(level(t.Links[from][to]), level(t.Links[to][from])))
			}
		}
	}
	return matrix
}

func level(link byte) abi.Link {
	switch link {
	case letter(hal.PCIeSwitch):
		return abi.Link_LINK_PCIE_SWITCH
	case letter(hal.XGMI), letter(hal.NVLink):
		return abi.Link_LINK_FABRIC
	}
	return abi.Link_LINK_SYSTEM
}
