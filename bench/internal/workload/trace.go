package workload

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/configfile"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

// WholeCard is a card in a trace's unit, the milli.
const WholeCard = 1000

// A trace has no GPU memory, so a share is played as that many thousandths of a made-up card's.
const (
	mibPerMilli  = 16
	traceSlots   = 20
	traceMaxPods = 1001
)

// A TraceNode is a row of a node list in the openb format.
type TraceNode struct {
	Name                       string
	CPUMilli, MemoryMiB, Cards int64
	Model                      string
}

// A TracePod is a row of a pod list in the openb format.
type TracePod struct {
	Name                              string
	CPUMilli, MemoryMiB, Cards, Milli int64
	// Spec lists the acceptable models, joined by "|".
	Spec string
}

// Demand is the pod's GPU in milli.
func (p TracePod) Demand() int64 { return p.Cards * p.Milli }

// A Trace is a node list and a pod list, each in its file's order.
type Trace struct {
	Nodes []TraceNode
	Pods  []TracePod
	// Claims plays it on nodes that serve their cards through DRA, with a claim for each pod that has cards.
	Claims bool
}

const modelColumn, specColumn = "model", "gpu_spec"

var (
	nodeTable = table{
		required: []string{"sn", "cpu_milli", "memory_mib", "gpu"}, optional: []string{modelColumn}, maxRows: MaxNodes,
		aliases: map[string][]string{modelColumn: {"gpu_model", "gpu_type", "gpu_name", "gpu_product", "card_model", "card_type", specColumn}},
	}
	// In a pod list, plain "model" may well be the one that is trained.
	podTable = table{
		required: []string{"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"}, optional: []string{specColumn}, maxRows: MaxPods,
		aliases: map[string][]string{specColumn: {"gpu_model", "gpu_models", "gpu_type", "gpu_types"}},
	}
)

// LoadTrace reads two CSV files.
func LoadTrace(nodesFile, podsFile string) (*Trace, error) {
	trace := &Trace{}
	data, err := configfile.ReadFile(podsFile, maxTableBytes)
	if err == nil {
		trace.Pods, err = parsePods(podsFile, data)
	}
	if err == nil {
		err = trace.LoadNodes(nodesFile)
	}
	return trace, err
}

// LoadNodes reads the node list for the trace's pods.
func (t *Trace) LoadNodes(file string) error {
	data, err := configfile.ReadFile(file, maxTableBytes)
	if err == nil {
		t.Nodes, err = parseNodes(file, data)
	}
	if err != nil || slices.ContainsFunc(t.Nodes, func(n TraceNode) bool { return n.Model != "" }) {
		return err
	}
	for _, pod := range t.Pods {
		if pod.Cards > 0 && pod.Spec != "" {
			return fmt.Errorf("%s gives no node a model, but pod %.60q asks for %.40q; put the nodes' models in a column named model", file, pod.Name, pod.Spec)
		}
	}
	return nil
}

// SetNodes takes nodes that come from elsewhere than a node list.
func (t *Trace) SetNodes(nodes []TraceNode) error {
	for _, n := range nodes {
		if n.Cards > maxNodeCards || n.Cards < 0 {
			return fmt.Errorf("node %.80q has %d cards, but the limit is %d", n.Name, n.Cards, maxNodeCards)
		}
	}
	t.Nodes = nodes
	return nil
}

// Cards counts those of all nodes.
func (t *Trace) Cards() (cards int64) {
	for _, node := range t.Nodes {
		cards += node.Cards
	}
	return cards
}

var totalName = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum):?$`)

// uniqueNames returns a reader of a column whose values must differ.
func uniqueNames(column string) func(*row) string {
	lines := map[string]int{}
	return func(r *row) string {
		name := r.written(column)
		if name == "" {
			r.fail("%s is empty; every row needs a name", column)
		} else if totalName.MatchString(name) {
			r.fail("%s is %q, which looks like a row of totals; remove the row, or rename it", column, name)
		} else if first := lines[name]; first > 0 {
			r.fail("%s %.60q is on line %d too", column, name, first)
		}
		lines[name] = r.line
		return name
	}
}

func parseNodes(file string, data []byte) (nodes []TraceNode, err error) {
	name := uniqueNames("sn")
	err = nodeTable.read(file, data, func(r *row) {
		node := TraceNode{name(r), r.number("cpu_milli", maxCPUMilli), r.number("memory_mib", maxMemoryMiB), r.number("gpu", maxNodeCards), r.text(modelColumn)}
		if strings.ContainsAny(node.Model, ",|[]") {
			r.fail("model is %.40q, but a model has no comma, bar or square bracket", node.Model)
		}
		nodes = append(nodes, node)
	})
	return nodes, err
}

func parsePods(file string, data []byte) (pods []TracePod, err error) {
	name := uniqueNames("name")
	err = podTable.read(file, data, func(r *row) {
		pod := TracePod{
			name(r), r.number("cpu_milli", maxCPUMilli), r.number("memory_mib", maxMemoryMiB),
			r.number("num_gpu", maxNodeCards), r.number("gpu_milli", math.MaxInt32), r.text(specColumn),
		}
		switch {
		case pod.Milli > WholeCard:
			r.fail("gpu_milli is %d, but a share is at most 1000; ask for more cards with num_gpu", pod.Milli)
		case (pod.Cards == 0) != (pod.Milli == 0):
			r.fail("num_gpu is %d and gpu_milli is %d, but either both are 0 or neither is", pod.Cards, pod.Milli)
		case pod.Cards > 1 && pod.Milli != WholeCard:
			r.fail("gpu_milli is %d, but a pod with several cards takes them whole; write 1000", pod.Milli)
		case strings.ContainsAny(pod.Spec, ",;[]"):
			r.fail("gpu_spec is %.40q; join models with a bar, as in T4|A10", pod.Spec)
		}
		pods = append(pods, pod)
	})
	return pods, err
}

// Workload plays the trace with NVIDIA's resource names. Nodes and pods are renamed by position, so that any name
// will do and the scheduler meets them in this order.
func (t *Trace) Workload(name string) *Workload {
	w := &Workload{Name: name, HandOver: hami.HandOverNone}
	nvidia := hami.DefaultVendors().Find(string(hal.NVIDIA))
	// A trace knows no slots, so there must be enough for its smallest share.
	slots, models := int64(traceSlots), indexModels(t.Nodes)
	for i, p := range t.Pods {
		pod := Pod{Name: "p" + numbered(i, len(t.Pods)), CPUMilli: p.CPUMilli, MemoryMiB: p.MemoryMiB, Cards: p.Cards}
		if p.Cards > 0 {
			pod.Vendor, pod.Claim, slots = nvidia, t.Claims, max(slots, WholeCard/p.Milli)
			for model := range strings.FieldsFuncSeq(p.Spec, func(r rune) bool { return r == '|' }) {
				for _, match := range models.find(model) {
					pod.Models = append(pod.Models, exact(match))
				}
			}
		}
		if p.Milli < WholeCard {
			pod.CardMemoryMiB = p.Milli * mibPerMilli
		}
		w.Pods = append(w.Pods, pod)
	}
	for i, n := range t.Nodes {
		w.Nodes = append(w.Nodes, simnode.Spec{
			Name: "n" + numbered(i, len(t.Nodes)), CPUMilli: n.CPUMilli, MemoryMiB: n.MemoryMiB, MaxPods: traceMaxPods,
			Card:  hal.Card{Vendor: hal.NVIDIA, Model: exact(n.Model), Memory: WholeCard * mibPerMilli},
			Cards: int(n.Cards), NUMANodes: 1, Slots: int32(slots), DRA: t.Claims,
		})
	}
	return w
}
