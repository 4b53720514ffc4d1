package hami

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The annotations of a placed pod, besides its vendors' own. NodeKey is a label too.
const (
	NodeKey      = "hami.io/vgpu-node"
	TimeKey      = "hami.io/vgpu-time"
	BindPhaseKey = "hami.io/bind-phase"
	BindTimeKey  = "hami.io/bind-time"
)

// The values of BindPhaseKey. The scheduler writes the first, and the node's device plugin one of the others.
const (
	PhaseAllocating = "allocating"
	PhaseSuccess    = "success"
	PhaseFailed     = "failed"
)

// A Share is one container's part of one card.
type Share struct {
	CardID string
	// Type is the vendor's word, or the card's type for a vendor with compute units.
	Type      string
	MemoryMiB int64
	Cores     int32
	// Claimed is set if the card is a DRA driver's, so that a claim records the share and no annotation does.
	Claimed bool
}

// An Allocation holds the shares of each of a pod's requests, in the same order. A request has none if its cards
// have no names: they are whole cards that a plain device plugin picks.
type Allocation [][]Share

// Annotated reports whether the node must be told about the allocation in annotations.
func (a Allocation) Annotated() bool {
	return slices.ContainsFunc(a, func(shares []Share) bool { return len(shares) > 0 && !shares[0].Claimed })
}

// NamesCards reports whether any request has cards with names.
func (a Allocation) NamesCards() bool {
	return slices.ContainsFunc(a, func(shares []Share) bool { return len(shares) > 0 })
}

// BindTime returns when a pod was bound, or a time long past if it does not say.
func BindTime(pod *corev1.Pod) time.Time {
	seconds, _ := strconv.ParseInt(pod.Annotations[BindTimeKey], 10, 64)
	return time.Unix(seconds, 0)
}

// The row format has no escaping.
var typeCleaner = strings.NewReplacer(",", " ", ":", " ", ";", " ")

// Annotations returns what a Binding must carry for the node to serve the allocation, or nil if it names no card.
func (a Allocation) Annotations(pod *corev1.Pod, requests []Request, node string, now time.Time) map[string]string {
	rows := map[*Vendor][]string{}
	for i, request := range requests {
		for _, share := range a[i] {
			if share.Claimed {
				continue
			}
			if rows[request.From] == nil {
				rows[request.From] = make([]string, Rows(pod))
			}
			rows[request.From][request.Row] += fmt.Sprintf("%s,%s,%d,%d:",
				share.CardID, typeCleaner.Replace(share.Type), share.MemoryMiB, share.Cores)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	seconds := strconv.FormatInt(now.Unix(), 10)
	annotations := map[string]string{NodeKey: node, TimeKey: seconds, BindPhaseKey: PhaseAllocating, BindTimeKey: seconds}
	for vendor, rows := range rows {
		value := strings.Join(rows, ";") + ";"
		annotations[vendor.AllocatedKey], annotations[vendor.ToAllocateKey] = value, value
	}
	return annotations
}

// ReadAllocation reads what a placed pod holds. Some HAMi versions omit empty rows and others pad them, so the
// rows that name cards go, in order, to the containers that request the vendor. A vendor whose annotation cannot
// be read is reported, and its requests get no shares.
func ReadAllocation(pod *corev1.Pod, requests []Request) (Allocation, error) {
	allocation := make(Allocation, len(requests))
	remaining := map[*Vendor][][]Share{}
	var first error
	for i, request := range requests {
		rows, read := remaining[request.From]
		if !read {
			var err error
			if rows, err = decodeRows(pod.Annotations[request.From.AllocatedKey]); err != nil && first == nil {
				first = fmt.Errorf("annotation %s: %w", request.From.AllocatedKey, err)
			}
		}
		if len(rows) > 0 {
			allocation[i], rows = rows[0], rows[1:]
		}
		remaining[request.From] = rows
	}
	return allocation, first
}

func decodeRows(value string) ([][]Share, error) {
	var rows [][]Share
	for text := range strings.SplitSeq(value, ";") {
		var row []Share
		for entry := range strings.SplitSeq(text, ":") {
			if !strings.Contains(entry, ",") {
				continue
			}
			fields := strings.Split(entry, ",")
			if len(fields) < 4 {
				return nil, fmt.Errorf("%.80q is not id,type,MiB,cores", entry)
			}
			memory, memoryErr := strconv.ParseUint(fields[2], 10, 31)
			cores, coresErr := strconv.ParseUint(fields[3], 10, 31)
			if memoryErr != nil || coresErr != nil {
				return nil, fmt.Errorf("%.80q has an amount that is not a whole number", entry)
			}
			if fields[0] != "" {
				row = append(row, Share{CardID: fields[0], Type: fields[1], MemoryMiB: int64(memory), Cores: int32(cores)})
			}
		}
		if len(row) > 0 {
			rows = append(rows, row)
		}
	}
	return rows, nil
}
