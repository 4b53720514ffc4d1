package rocm

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/internal/sysfs"
	"github.com/inlay-scheduler/inlay/hal/internal/units"
)

const (
	nodesPath = "topology/nodes"
	// KFD numbers the kinds of link differently from the libraries.
	kfdPCIe, kfdXGMI = 2, 11
)

// A topology is the part of sysfs that takes thousands of reads, and seldom changes.
type topology struct {
	stamp string
	// nodes has each card's partitions in order, by address. A card that is only on the bus has none.
	nodes map[string][]node
	// inKFD says that KFD lists some card of the family.
	inKFD bool
	// cardNumbers has the N of /dev/dri/cardN for partitions beyond the first, by render minor.
	cardNumbers map[int]int
	driver      hal.Driver
}

// A node is a device as KFD describes it.
type node struct {
	Facts
	place
	number      int
	dies        hal.Reading[int]
	gpuID, hive uint64
	// xgmi has the numbers of the nodes that it has a link to.
	xgmi []int
}

func (m machine) kfd() sysfs.Dir { return m.root.In("class/kfd/kfd") }

// stamp is cheap, and changes when the topology does.
func (m machine) stamp() string {
	return fmt.Sprint(m.kfd().Text("topology/generation_id"), m.kfd().In(nodesPath).List(""), m.root.In("class/drm").List("renderD"), m.root.Bus().List(""))
}

// readTopology returns the old one if that is still true.
func (m machine) readTopology(old *topology) *topology {
	// The stamp comes first, so that a change during the reading causes another.
	stamp := m.stamp()
	if old != nil && old.stamp == stamp {
		return old
	}
	t := &topology{stamp: stamp, nodes: map[string][]node{}, cardNumbers: map[int]int{}}
	for _, address := range m.root.Bus().List("") {
		// Hygon's chipsets have the same vendor id as its cards, but no render node.
		if m.owns(address, 0) && len(m.root.Bus().In(address).In("drm").Numbered("renderD")) > 0 {
			t.nodes[address] = nil
		}
	}
	for _, n := range m.readNodes() {
		t.nodes[n.address], t.inKFD = append(t.nodes[n.address], n), true
	}
	platform := m.root.In("devices/platform")
	for _, name := range platform.List("amdgpu_xcp") {
		if render, card := drmNumbers(platform.In(name)); render.Known && card.Known {
			t.cardNumbers[render.Value] = card.Value
		}
	}
	for _, name := range m.Modules {
		if module := m.root.In("module").In(name); module.Exists() {
			t.driver = hal.Driver{Version: module.Text("version"), SourceVersion: module.Text("srcversion")}
			break
		}
	}
	return t
}

func (m machine) readNodes() []node {
	var nodes []node
	var cpus []int
	// KFD numbers the CPUs' nodes first, and in the order of the NUMA nodes.
	for _, number := range m.kfd().In(nodesPath).Numbered("") {
		dir := m.kfd().In(nodesPath).In(strconv.Itoa(number))
		p := dir.Table("properties")
		if p["cpu_cores_count"].Value > 0 {
			cpus = append(cpus, number)
		}
		at := m.locate(p["domain"].Value, p["location_id"].Value)
		if p["simd_count"].Value == 0 || !p["location_id"].Known || !m.owns(at.address, p["vendor_id"].Value) {
			continue
		}
		n := node{Facts: nodeFacts(dir, p), place: at, number: number, gpuID: dir.Decimal("gpu_id").Value, hive: p["hive_id"].Value}
		n.dies = units.As[int](units.Unless(p["num_xcc"], 0))
		for _, name := range dir.In("io_links").List("") {
			link := dir.In("io_links").In(name).Table("properties")
			switch to := units.As[int](link["node_to"]); {
			case !to.Known:
			case link["type"].Value == kfdXGMI && !slices.Contains(cpus, to.Value):
				n.xgmi = append(n.xgmi, to.Value)
			case link["type"].Value == kfdXGMI || link["type"].Value == kfdPCIe:
				n.NUMA = n.NUMA.Or(units.If(slices.Contains(cpus, to.Value), to.Value))
			}
		}
		nodes = append(nodes, n)
	}
	slices.SortStableFunc(nodes, func(a, b node) int { return cmp.Compare(a.partition, b.partition) })
	return nodes
}

func nodeFacts(dir sysfs.Dir, p map[string]units.Raw) Facts {
	facts := Facts{
		UniqueID: units.Unless(p["unique_id"], 0), Product: units.As[uint16](units.Unless(p["device_id"], 0)),
		SIMDs: units.As[int](p["simd_count"]), RenderMinor: units.As[int](units.Unless(p["drm_render_minor"], 0)),
	}
	if per := p["simd_per_cu"].Value; per > 0 {
		facts.ComputeUnits = units.As[int](hal.Known(p["simd_count"].Value / per))
	}
	if v := p["gfx_target_version"].Value; v > 0 {
		facts.Architecture = fmt.Sprintf("gfx%d%x%x", v/10000, v/100%100, v%100)
	}
	// local_mem_size is always 0. The video memory is in the public and the private heap.
	var bytes units.Raw
	for _, name := range dir.In("mem_banks").List("") {
		bank := dir.In("mem_banks").In(name).Table("properties")
		if heap := bank["heap_type"].Value; heap == 1 || heap == 2 {
			bytes = units.Sum(bytes, bank["size_in_bytes"])
		}
	}
	facts.Memory = units.MiB(units.Unless(bytes, 0))
	return facts
}

func drmNumbers(device sysfs.Dir) (render, card hal.Reading[int]) {
	first := func(prefix string) hal.Reading[int] {
		if numbers := device.In("drm").Numbered(prefix); len(numbers) > 0 {
			return hal.Known(numbers[0])
		}
		return hal.Reading[int]{}
	}
	return first("renderD"), first("card")
}
