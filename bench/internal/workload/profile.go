package workload

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/configfile"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
	profiles "github.com/inlay-scheduler/inlay/kwok-profiles"
)

const (
	profileVersion  = 1
	maxProfileBytes = 4 << 20
)

var groupName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?$`)

// ProfileNames lists the built-in profiles.
func ProfileNames() []string {
	names, _ := fs.Glob(profiles.Files, "*.yaml") // The pattern is well formed.
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, ".yaml")
	}
	return names
}

// LoadProfile reads a built-in profile, or else the file of that name.
func LoadProfile(name string) (*Workload, error) {
	data, err := profiles.Files.ReadFile(name + ".yaml")
	if err != nil {
		data, err = configfile.ReadFile(name, maxProfileBytes)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("profile %q is neither a file nor one of %s", name, strings.Join(ProfileNames(), ", "))
	} else if err != nil {
		return nil, err
	}
	return parseProfile(name, data)
}

type profileReader struct {
	*Workload
	vendors hami.Vendors
	groups  []string

	quotaGroups map[string]*quotaGroup
	// leaves holds, by the name of each quota and each group of them, the quotas there that take pods.
	leaves map[string][]string
	// afterQuotas puts pods in their quotas, which may come later in the file.
	afterQuotas []func()
	// used is what the running pods take of each node, and turn is the next node to get one.
	used []nodeUse
	turn int
}

func parseProfile(name string, data []byte) (*Workload, error) {
	root, err := configfile.ParseYAML(name, data)
	if err != nil {
		return nil, err
	}
	r := profileReader{Workload: &Workload{Name: name, HandOver: hami.HandOverNone}, vendors: hami.DefaultVendors()}
	r.quotaGroups, r.leaves = map[string]*quotaGroup{}, map[string][]string{}
	seed := int64(1)
	root.Read(configfile.Fields{
		"version": func(v configfile.Value) {
			if v.Text() != fmt.Sprint(profileVersion) {
				v.Fail("version is %.20q, but this inlayctl reads version %d", v.Text(), profileVersion)
			}
		},
		"backlog": func(v configfile.Value) { r.Backlog = readBacklog(v) },
		"chaos": func(v configfile.Value) {
			r.Chaos, r.afterQuotas = readChaos(v), append(r.afterQuotas, func() { r.checkChaos(v) })
		},
		"seed":   func(v configfile.Value) { seed = v.Int(0, 1<<62) },
		"events": func(v configfile.Value) { r.Events = v.Bool() },
		"repeatFor": func(list configfile.Value) {
			list.OneOrMore(func(v configfile.Value) { r.RepeatFor = append(r.RepeatFor, time.Duration(readDuration(v))) })
		},
		"handOver": func(v configfile.Value) {
			r.HandOver = hami.HandOver(strings.ToLower(v.Text()))
			if !slices.Contains([]hami.HandOver{hami.HandOverNone, hami.HandOverAgent, hami.HandOverLock}, r.HandOver) {
				v.Fail("handOver is %.20q; write none, agent or hami", v.Text())
			}
		},
		"nodes":  func(v configfile.Value) { v.OneOrMore(r.readNodes) },
		"pods":   func(v configfile.Value) { v.OneOrMore(r.readPods) },
		"qos":    func(v configfile.Value) { r.QoS = readQoS(v) },
		"quotas": func(v configfile.Value) { r.addQuotas(readQuotaGroups(v, 1), elasticquota.Root, "") },
	})
	for i := 0; i < len(r.afterQuotas) && root.Err() == nil; i++ {
		r.afterQuotas[i]()
	}
	if err := root.Err(); err != nil {
		return nil, err
	}
	r.setRunningApart()
	rand.New(rand.NewPCG(uint64(seed), 0)).Shuffle(len(r.Pods), func(i, j int) { r.Pods[i], r.Pods[j] = r.Pods[j], r.Pods[i] })
	for i := range r.Pods {
		r.Pods[i].Name = "p" + numbered(i, len(r.Pods)) + "-" + r.Pods[i].Name
	}
	return r.Workload, nil
}

func readName(v configfile.Value) string {
	if !groupName.MatchString(v.Text()) {
		v.Fail("name is %.60q; write up to 50 lower-case letters, digits and dashes", v.Text())
	}
	return v.Text()
}

func readLabels(v configfile.Value) map[string]string {
	labels := map[string]string{}
	v.Entries(func(key, value configfile.Value) {
		if problems := slices.Concat(validation.IsQualifiedName(value.Key), validation.IsValidLabelValue(value.Text())); len(problems) > 0 {
			key.Fail("label %.80q is not valid: %s", value.Key, problems[0])
		}
		labels[value.Key] = value.Text()
	})
	return labels
}

func readCPU(v configfile.Value) int64 {
	quantity, err := parseQuantity(v.Text())
	if err != nil || quantity.Sign() < 0 || quantity.CmpInt64(maxCPUMilli/1000) > 0 {
		v.Fail("cpu is %.40q; write cores, such as 8 or 500m", v.Text())
		return 0
	}
	return quantity.MilliValue()
}

// readMemory refuses less than a MiB, which is what a number without its unit would be.
func readMemory(v configfile.Value) int64 {
	quantity, err := parseQuantity(v.Text())
	if err != nil || !quantity.IsZero() && quantity.CmpInt64(1<<20) < 0 || quantity.CmpInt64(maxMemoryMiB<<20) > 0 {
		v.Fail("memory is %.40q; write an amount with its unit, such as 512Mi or 64Gi", v.Text())
		return 0
	}
	return (quantity.Value() + 1<<20 - 1) >> 20
}

func parseQuantity(text string) (resource.Quantity, error) {
	return configfile.Quantity([]byte(strconv.Quote(text)))
}

func (r *profileReader) readNodes(group configfile.Value) {
	group.Key = "a group of nodes"
	spec := simnode.Spec{Name: fmt.Sprint("node", len(r.groups)), CPUMilli: 64_000, MemoryMiB: 512 << 10, MaxPods: 110, Labels: map[string]string{}}
	count := int64(1)
	group.Read(configfile.Fields{
		"name":    func(v configfile.Value) { spec.Name = readName(v) },
		"count":   func(v configfile.Value) { count = v.Int(0, MaxNodes) },
		"cpu":     func(v configfile.Value) { spec.CPUMilli = readCPU(v) },
		"memory":  func(v configfile.Value) { spec.MemoryMiB = readMemory(v) },
		"maxPods": func(v configfile.Value) { spec.MaxPods = v.Int(1, 10_000) },
		"cards":   func(v configfile.Value) { spec.Cards = int(v.Int(1, maxNodeCards)) },
		"slots":   func(v configfile.Value) { spec.Slots = int32(v.Int(1, 1000)) },
		"card": func(v configfile.Value) {
			var err error
			if spec.Card, err = hal.FindCard(v.Text()); err != nil {
				v.Fail("%w", err)
			}
		},
		"labels":    func(v configfile.Value) { spec.Labels = readLabels(v) },
		"interface": func(v configfile.Value) { spec.DRA = readInterface(v) },
	})
	switch {
	case spec.Card.Model == "" && spec.Cards+int(spec.Slots) > 0:
		group.Fail("these nodes have cards or slots but no card; add one, such as card: A100")
	case slices.Contains(r.groups, spec.Name):
		group.Fail("two groups of nodes are named %s", spec.Name)
	case len(r.Nodes)+int(count) > MaxNodes:
		group.Fail("this makes more than the limit of %d nodes", MaxNodes)
	}
	if group.Err() != nil {
		return
	}
	if spec.Cards == 0 {
		spec.Cards = spec.Card.PerNode
	}
	r.groups = append(r.groups, spec.Name)
	for i := range int(count) {
		node := spec
		node.Name += "-" + numbered(i, int(count))
		r.Nodes = append(r.Nodes, node)
	}
}

// readPods gives the group's pods every combination of its lists in turn.
func (r *profileReader) readPods(group configfile.Value) {
	group.Key = "a group of pods"
	base := Pod{Name: "pod", CPUMilli: 1000, MemoryMiB: 1024}
	first, count, wantsCards := len(r.Pods), int64(1), false
	var choices [][]func(*Pod)
	var sizes []int64
	var load Load
	var stagger int64
	choice := func(aboutCards bool, read func(configfile.Value) int64, set func(*Pod, int64)) func(configfile.Value) {
		return func(list configfile.Value) {
			var options []func(*Pod)
			list.OneOrMore(func(v configfile.Value) {
				amount := read(v)
				options = append(options, func(p *Pod) { set(p, amount) })
			})
			if len(options) == 0 {
				list.Fail("%s is an empty list", list.Key)
			}
			choices, wantsCards = append(choices, options), wantsCards || aboutCards
		}
	}
	later := func(edit func([]Pod)) {
		r.afterQuotas = append(r.afterQuotas, func() { edit(r.Pods[first : first+int(count)]) })
	}
	peers := func(v configfile.Value) { later(readPeers(v, first)) }
	running := func([]Pod) {}
	between := func(low, high int64) func(configfile.Value) int64 {
		return func(v configfile.Value) int64 { return v.Int(low, high) }
	}
	group.Read(configfile.Fields{
		"name":          func(v configfile.Value) { base.Name = readName(v) },
		"count":         func(v configfile.Value) { count = v.Int(0, MaxPods) },
		"vendor":        func(v configfile.Value) { base.Vendor, base.Cards = r.readVendor(v), 1 },
		"cpu":           choice(false, readCPU, func(p *Pod, n int64) { p.CPUMilli = n }),
		"memory":        choice(false, readMemory, func(p *Pod, n int64) { p.MemoryMiB = n }),
		"runFor":        choice(false, readDuration, func(p *Pod, n int64) { p.RunFor = time.Duration(n) }),
		"cards":         choice(true, between(1, maxNodeCards), func(p *Pod, n int64) { p.Cards = n }),
		"cardMemoryMiB": choice(true, between(1, 1<<24), func(p *Pod, n int64) { p.CardMemoryMiB = n }),
		"cardCores":     choice(true, between(1, 100), func(p *Pod, n int64) { p.CardCores = n }),
		"labels":        func(v configfile.Value) { base.Labels = readLabels(v) },
		"load":          func(v configfile.Value) { load = readLoad(v) },
		"stagger":       func(v configfile.Value) { stagger = readDuration(v) },
		"groupsOf":      func(list configfile.Value) { sizes = readGroupSizes(list) },
		"quota": func(list configfile.Value) {
			r.afterQuotas = append(r.afterQuotas, func() {
				pods := r.Pods[first : first+int(count)]
				r.spread(pods, list)
				dealToGroups(pods)
			})
		},
		"step": func(v configfile.Value) { later(readStep(v)) },
		spread: peers, near: peers, apart: peers,
		"priority": func(v configfile.Value) { base.Priority = int32(v.Int(0, maxPriority)) },
		"running":  func(v configfile.Value) { running = r.readRunning(v) },
		"claims":   func(v configfile.Value) { base.Claim = v.Bool() },
		"models":   func(v configfile.Value) { base.Models, wantsCards = r.readModels(v), true },
	})
	later(running) // The other keys may change what the pods ask for.
	switch {
	case (wantsCards || base.Claim) && base.Vendor == nil:
		group.Fail("these pods ask for cards but name no vendor; add vendor: nvidia, amd or dcu")
	case len(r.Pods)+int(count) > MaxPods:
		group.Fail("this makes more than the limit of %d pods", MaxPods)
	}
	for i := 0; count > int64(len(r.Pods)-first) && group.Err() == nil; i++ {
		pod, rest := base, i
		for _, options := range choices {
			options[rest%len(options)](&pod)
			rest /= len(options)
		}
		if load != nil {
			pod.Load = load.text(time.Duration(stagger / count * int64(len(r.Pods)-first)).Truncate(time.Millisecond))
		}
		if len(sizes) > 0 {
			pod.Group, pod.GroupSize = fmt.Sprint(pod.Name, "-", len(r.Pods)), min(sizes[i%len(sizes)], count-int64(len(r.Pods)-first))
		}
		for range max(1, pod.GroupSize) {
			r.Pods = append(r.Pods, pod)
		}
	}
}

func (r *profileReader) readVendor(v configfile.Value) *hami.Vendor {
	for _, vendor := range r.vendors {
		if strings.EqualFold(v.Text(), vendor.Word) || strings.EqualFold(v.Text(), vendor.Section) {
			return vendor
		}
	}
	v.Fail("vendor is %.40q; write nvidia, amd or dcu", v.Text())
	return nil
}

func readDuration(v configfile.Value) int64 {
	duration, err := time.ParseDuration(v.Text())
	if err != nil || duration <= 0 {
		v.Fail("%s is %.40q; write a duration with its unit, such as 30s or 5m", v.Key, v.Text())
	}
	return int64(duration)
}
