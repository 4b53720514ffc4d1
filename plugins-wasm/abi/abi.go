// Package abi is the contract between Inlay and its plugins: the messages of inlay.proto, the names of the
// functions that carry them, and what the messages' fields mean. Plugin authors use it through an SDK.
package abi

import (
	"slices"
	"strconv"
	"strings"
)

// Version changes only when a module built for an earlier one could not work.
const Version = 1

// The functions that a module exports, besides its memory.
const (
	// ExportVersion, () -> i32, returns Version.
	ExportVersion = "inlay_abi_version"
	// ExportBuffer, (length i32) -> i32, returns the address at which the host writes the next request.
	ExportBuffer = "inlay_buffer"
	// ExportCall, (op i32, length i32) -> i64, returns an Answer's address<<32 | length.
	ExportCall = "inlay_call"
)

// The one function that a module may import besides WASI's: (address i32, length i32) writes a line to the log.
const (
	ImportModule = "inlay"
	ImportLog    = "log"
)

// MaxScore bounds a score on both sides of zero.
const MaxScore = 1_000_000

func lookup(pairs []*Pair, key string) string {
	for _, pair := range pairs {
		if pair.Key == key {
			return pair.Value
		}
	}
	return ""
}

// Label returns the value of a label that the manifest lists, or "".
func (x *Pod) Label(key string) string { return lookup(x.Labels, key) }

// Annotation returns the value of an annotation that the manifest lists, or "".
func (x *Pod) Annotation(key string) string { return lookup(x.Annotations, key) }

// Label returns the value of a label that the manifest lists, or "".
func (x *Node) Label(key string) string { return lookup(x.Labels, key) }

// Annotation returns the value of an annotation that the manifest lists, or "".
func (x *Node) Annotation(key string) string { return lookup(x.Annotations, key) }

// LabelInt returns a label as a number, or fallback if it is absent or not a whole number.
func (x *Node) LabelInt(key string, fallback int) int {
	if n, err := strconv.Atoi(x.Label(key)); err == nil {
		return n
	}
	return fallback
}

// Label returns the value of a label that the manifest lists, or "".
func (x *QuotaPod) Label(key string) string { return lookup(x.Labels, key) }

// Annotation returns the value of an annotation that the manifest lists, or "".
func (x *QuotaPod) Annotation(key string) string { return lookup(x.Annotations, key) }

// MemoryOn returns the MiB that the request takes of a card.
func (x *Request) MemoryOn(card *Card) int64 {
	if grant := x.grantOn(card); grant != nil {
		return grant.MemoryMib
	}
	if x.MemoryMib > 0 {
		return x.MemoryMib
	}
	return card.MemoryMib * int64(x.MemoryPercent) / 100
}

// CoresOn returns the cores that the request takes of a card, in that card's units.
func (x *Request) CoresOn(card *Card) int32 {
	if grant := x.grantOn(card); grant != nil {
		return grant.Cores
	}
	if x.CorePercent == 0 {
		return 0
	}
	return max(1, int32(int64(card.FullCores)*int64(x.CorePercent)/100))
}

// ExclusiveOn reports whether the request needs a card that has no other tenant.
func (x *Request) ExclusiveOn(card *Card) bool {
	if grant := x.grantOn(card); grant != nil {
		return grant.Cores == card.Cores
	}
	return x.CorePercent == 100 && card.Cores == card.FullCores
}

// AllowsModel applies the request's use_models and avoid_models.
func (x *Request) AllowsModel(model string) bool {
	if len(x.UseModels) == 0 && len(x.AvoidModels) == 0 {
		return true
	}
	model = strings.ToLower(model)
	matches := func(part string) bool { return strings.Contains(model, part) }
	return (len(x.UseModels) == 0 || slices.ContainsFunc(x.UseModels, matches)) && !slices.ContainsFunc(x.AvoidModels, matches)
}

// AllowsID applies the request's use_ids and avoid_ids.
func (x *Request) AllowsID(id string) bool {
	return (len(x.UseIds) == 0 || slices.Contains(x.UseIds, id)) && !slices.Contains(x.AvoidIds, id)
}

// AllowsMode applies the request's modes.
func (x *Request) AllowsMode(mode string) bool {
	return x.Modes == "" || strings.Contains(x.Modes, mode)
}

// Whole reports whether the request is for all of a card's memory and cores, whatever the card.
func (x *Request) Whole() bool {
	return x.MemoryMib == 0 && x.MemoryPercent == 100 && x.CorePercent == 100
}

// Link returns how the cards at two different positions are connected.
func (x *Node) Link(i, j int) Link {
	a, b := x.Cards[i], x.Cards[j]
	switch {
	case j < len(a.Links) && a.Links[j] > byte(Link_LINK_NUMA):
		return Link(a.Links[j])
	case a.Numa == b.Numa:
		return Link_LINK_NUMA
	}
	return Link_LINK_SYSTEM
}
