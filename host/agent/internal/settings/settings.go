// Package settings reads how HAMi's device plugin was told to share cards: its flags, then its device
// configuration, then its file of settings for single nodes, each overriding the one before.
package settings

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// The limits of a Sharing. The kubelet is sent every slot of every card in one message.
const (
	MaxSlots   = 100
	MaxScaling = 100

	maxVDCUs     = 4
	maxFileBytes = 4 << 20
)

// Sharing is how one vendor's cards are shared. A zero field is not set.
type Sharing struct {
	Slots int32
	// The scalings, NoCoreLimit and LogLevel are for HAMi's limiting library, so for NVIDIA only.
	MemoryScaling, CoreScaling float64
	NoCoreLimit                bool
	LogLevel                   string

	ExcludedIDs     []string
	ExcludedIndices []int
	// mode is HAMi's operating mode.
	mode string
}

func (s Sharing) with(other Sharing) Sharing {
	s.Slots, s.LogLevel, s.mode = cmp.Or(other.Slots, s.Slots), cmp.Or(other.LogLevel, s.LogLevel), cmp.Or(other.mode, s.mode)
	s.MemoryScaling, s.CoreScaling = cmp.Or(other.MemoryScaling, s.MemoryScaling), cmp.Or(other.CoreScaling, s.CoreScaling)
	s.NoCoreLimit = s.NoCoreLimit || other.NoCoreLimit
	if len(other.ExcludedIDs)+len(other.ExcludedIndices) > 0 {
		s.ExcludedIDs, s.ExcludedIndices = other.ExcludedIDs, other.ExcludedIndices
	}
	return s
}

// An entry is for the node of that name, for those that the selector matches, or with the name "*" for the rest.
type entry struct {
	Sharing
	name     string
	selector labels.Selector
}

// Settings holds what was read.
type Settings struct {
	flags    Sharing
	sections map[string]Sharing
	entries  []entry
}

// Read reads the files whose paths are not empty.
func Read(flags Sharing, vendors hami.Vendors, deviceConfig, nodeConfig string) (*Settings, error) {
	s := &Settings{flags: flags, sections: map[string]Sharing{}}
	sections := configfile.Fields{}
	for _, vendor := range vendors {
		sections[vendor.Section] = func(v configfile.Value) {
			var sharing Sharing
			readAnyCase(v, sharing.fields())
			s.sections[vendor.Section] = sharing
		}
	}
	if err := readFile(deviceConfig, func(root configfile.Value) { root.ReadKnown(sections) }); err != nil {
		return nil, err
	}
	return s, readFile(nodeConfig, func(root configfile.Value) {
		found := false
		root.Entries(func(_, v configfile.Value) { found = found || strings.EqualFold(v.Key, "nodeconfig") })
		readAnyCase(root, configfile.Fields{"nodeconfig": func(list configfile.Value) {
			list.OneOrMore(func(v configfile.Value) { s.entries = append(s.entries, readEntry(v)) })
		}})
		if !found {
			root.Fail(`there is no "nodeconfig" list; give the file inside HAMi's ConfigMap, config.json`)
		}
	})
}

func readFile(path string, read func(root configfile.Value)) error {
	if path == "" {
		return nil
	}
	data, err := configfile.ReadFile(path, maxFileBytes)
	if err != nil {
		return err
	}
	root, err := configfile.ParseYAML(path, data)
	if err != nil {
		return err
	}
	read(root)
	return root.Err()
}

// readAnyCase ignores the case of keys, as the decoder of HAMi's JSON does.
func readAnyCase(v configfile.Value, fields configfile.Fields) {
	spelt := maps.Clone(fields)
	v.Entries(func(_, value configfile.Value) {
		for name, read := range fields {
			if strings.EqualFold(name, value.Key) {
				spelt[value.Key] = read
			}
		}
	})
	v.ReadKnown(spelt)
}

func (s *Sharing) fields() configfile.Fields {
	return configfile.Fields{
		"deviceSplitCount":    func(v configfile.Value) { s.Slots = int32(v.Int(0, MaxSlots)) },
		"deviceMemoryScaling": func(v configfile.Value) { s.MemoryScaling = scaling(v) },
		"deviceCoreScaling":   func(v configfile.Value) { s.CoreScaling = scaling(v) },
		"disableCoreLimit":    func(v configfile.Value) { s.NoCoreLimit = v.Bool() },
		"libCudaLogLevel":     func(v configfile.Value) { s.LogLevel = v.Text() },
	}
}

// ValidScaling reports whether a number may scale a card. 0 is not set.
func ValidScaling(factor float64) bool { return factor == 0 || factor >= 0.01 && factor <= MaxScaling }

func scaling(v configfile.Value) float64 {
	factor, err := strconv.ParseFloat(v.Text(), 64)
	if err != nil || !ValidScaling(factor) {
		v.Fail("%s is %.40q; write a number from 0.01 to %d, such as 1.5", v.Key, v.Text(), MaxScaling)
	}
	return factor
}

func texts(list configfile.Value) (items []string) {
	list.OneOrMore(func(v configfile.Value) { items = append(items, v.Text()) })
	return items
}

func readEntry(v configfile.Value) entry {
	var e entry
	fields := e.fields()
	fields["name"] = func(v configfile.Value) { e.name = v.Text() }
	fields["nodeLabelSelector"] = func(v configfile.Value) { e.selector = readSelector(v) }
	fields["operatingMode"] = func(v configfile.Value) { e.mode = v.Text() }
	fields["filterDevices"] = func(v configfile.Value) {
		readAnyCase(v, configfile.Fields{
			"uuid": func(list configfile.Value) { e.ExcludedIDs = texts(list) },
			"index": func(list configfile.Value) {
				list.OneOrMore(func(v configfile.Value) { e.ExcludedIndices = append(e.ExcludedIndices, int(v.Int(0, math.MaxInt16))) })
			},
		})
	}
	if readAnyCase(v, fields); (e.name == "") == (e.selector == nil) {
		v.Fail("an entry needs either a name or a nodelabelselector")
	}
	return e
}

func readSelector(v configfile.Value) labels.Selector {
	spec := metav1.LabelSelector{MatchLabels: map[string]string{}}
	readAnyCase(v, configfile.Fields{
		"matchLabels": func(v configfile.Value) {
			v.Entries(func(_, label configfile.Value) { spec.MatchLabels[label.Key] = label.Text() })
		},
		"matchExpressions": func(list configfile.Value) {
			list.OneOrMore(func(v configfile.Value) {
				var r metav1.LabelSelectorRequirement
				readAnyCase(v, configfile.Fields{
					"key":      func(v configfile.Value) { r.Key = v.Text() },
					"operator": func(v configfile.Value) { r.Operator = metav1.LabelSelectorOperator(v.Text()) },
					"values":   func(list configfile.Value) { r.Values = texts(list) },
				})
				spec.MatchExpressions = append(spec.MatchExpressions, r)
			})
		},
	})
	selector, err := metav1.LabelSelectorAsSelector(&spec)
	if err != nil {
		v.Fail("%s: %.200s", v.Key, err.Error())
	} else if selector.Empty() {
		v.Fail("%s is empty; give it matchLabels or matchExpressions", v.Key)
	}
	return selector
}

// For returns how a node shares a vendor's cards, with every default filled in.
func (s *Settings) For(node *corev1.Node, vendor *hami.Vendor) (Sharing, error) {
	sharing := Sharing{Slots: vendor.Slots, MemoryScaling: 1, CoreScaling: 1}.with(s.flags).with(s.sections[vendor.Section])
	for _, applies := range []func(entry) bool{
		func(e entry) bool { return e.name == node.Name },
		func(e entry) bool { return e.selector != nil && e.selector.Matches(labels.Set(node.Labels)) },
		func(e entry) bool { return e.name == "*" },
	} {
		if !slices.ContainsFunc(s.entries, applies) {
			continue
		}
		for _, e := range s.entries {
			if applies(e) {
				sharing = sharing.with(e.Sharing)
			}
		}
		break
	}
	switch hal.Vendor(vendor.Word) {
	case hal.NVIDIA:
		if sharing.mode != "" && sharing.mode != vendor.Mode {
			return Sharing{}, fmt.Errorf("the node's operatingmode is %.40q, but only %s is supported; "+
				"MIG instances that already exist need no mode", sharing.mode, vendor.Mode)
		}
		return sharing, nil
	case hal.DCU:
		sharing.Slots = min(sharing.Slots, maxVDCUs)
	}
	sharing.MemoryScaling, sharing.CoreScaling = 1, 1
	return sharing, nil
}
