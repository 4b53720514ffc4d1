package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const (
	makeCDISpec = "Run nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml on the node"
	getLibrary  = "Set the chart's agent.libvgpuImage to an image of HAMi's, such as projecthami/hami:v2.8.0"
)

// checkRuntime looks at how containers get NVIDIA's cards. The other vendors' need only device files.
func (c *cluster) checkRuntime(ctx context.Context, f *findings) error {
	if c.nodesErr != nil {
		return c.nodesErr
	}
	nodes := slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !n.has(hal.NVIDIA) || n.simulated() && n.nvidia() == nil })
	if len(nodes) == 0 || !c.runsAgents() {
		f.summary = "the agent serves no real NVIDIA node"
		return nil
	}
	classes, err := c.client.NodeV1().RuntimeClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return cannot("list runtimeclasses", err)
	}
	ways := map[string]int{}
	for _, n := range nodes {
		if n.nvidia() == nil {
			ways[cmp.Or(n.Status.NodeInfo.ContainerRuntimeVersion, "an unknown runtime")]++
			foreseeRuntime(n, classes.Items, f)
		} else {
			ways[cmp.Or(n.nvidia().Strategy, "no way to pass cards")]++
			c.judgeRuntime(n, classes.Items, f)
		}
	}
	f.summary = "NVIDIA nodes: " + tally(ways)
	return nil
}

func classOf(handler string, classes []nodev1.RuntimeClass) string {
	if i := slices.IndexFunc(classes, func(class nodev1.RuntimeClass) bool { return class.Handler == handler }); i >= 0 {
		return classes[i].Name
	}
	return ""
}

// foreseeRuntime is for a node without an agent's report, whose files cannot be seen from the API.
func foreseeRuntime(n *node, classes []nodev1.RuntimeClass, f *findings) {
	name, number, _ := strings.Cut(n.Status.NodeInfo.ContainerRuntimeVersion, "://")
	atLeast := func(major, minor uint) bool {
		v, err := utilversion.ParseGeneric(number)
		return err == nil && v.AtLeast(utilversion.MajorMinor(major, minor))
	}
	switch class := classOf("nvidia", classes); {
	case name == "cri-o" || name == "containerd" && atLeast(2, 0):
		f.noteOn(n, "the runtime has CDI, which the agent prefers. %s, unless the GPU Operator or the node's image has done so.", makeCDISpec)
	case name == "containerd" && atLeast(1, 7):
		f.noteOn(n, "containerd 1.7 uses CDI only with enable_cdi = true. Set that, or else install NVIDIA's container runtime.")
	case class != "":
		f.noteOn(n, "the runtime has no CDI. Set agent.runtimeClassName=%s, unless NVIDIA's container runtime is the default.", class)
	default:
		f.noteOn(n, "the runtime has no CDI and the cluster has no RuntimeClass for NVIDIA's, so that must be the node's default runtime.")
	}
}

func (c *cluster) judgeRuntime(n *node, classes []nodev1.RuntimeClass, f *findings) {
	status := n.nvidia()
	given := cmp.Or(flagOf(c.manager, "--nvidia-runtime-class"), c.vendors.Find(string(hal.NVIDIA)).RuntimeClass)
	isGiven := func(class nodev1.RuntimeClass) bool {
		return class.Name == given && class.Handler == status.RuntimeHandler
	}
	switch class := classOf(status.RuntimeHandler, classes); {
	case status.Strategy == "":
		f.failOn(n, "containers would see no card. %s", cmp.Or(strings.Join(n.status.Problems, " "), makeCDISpec+"."))
	case status.RuntimeHandler == "" || slices.ContainsFunc(classes, isGiven):
	case class == "":
		f.failOn(n, "containers get cards only through the runtime handler %s, which no RuntimeClass names. Create one, and set agent.runtimeClassName to it.", status.RuntimeHandler)
	default:
		f.failOn(n, "containers get cards only with the RuntimeClass %s. Set agent.runtimeClassName=%[1]s, which GPU pods are then given.", class)
	}
	if strings.Contains(status.Strategy, "envvar") {
		f.noteOn(n, "cards are passed in a variable, with which a pod can name other cards too. %s, and use a runtime with CDI.", makeCDISpec)
	}
}

// checkLibrary looks for HAMi's library, without which nothing would limit a share of an NVIDIA card.
func (c *cluster) checkLibrary(_ context.Context, f *findings) error {
	if c.nodesErr != nil {
		return c.nodesErr
	}
	vendor, total, sharing := c.vendors.Find(string(hal.NVIDIA)), 0, 0
	for _, n := range c.nodes {
		if !n.has(hal.NVIDIA) {
			continue
		}
		total++
		switch cards, status := n.cards[vendor], n.nvidia(); {
		case n.sliced[vendor] > 0 && (status == nil || status.Library != ""):
			// The library is another driver's business, or is not what keeps the cards whole.
			if cards[0].Mode != hami.ModeWhole {
				sharing++
			}
		case slices.ContainsFunc(cards, func(card hami.Card) bool { return card.Mode == hami.ModeWhole }):
			f.failOn(n, "libvgpu.so is missing, so pods that ask for a share of an NVIDIA card stay Pending. %s.", getLibrary)
		case len(cards) == 0 && status == nil && c.runsAgents():
			f.noteOn(n, "HAMi has not run here, so shares of NVIDIA cards will need its libvgpu.so. %s.", getLibrary)
		case len(cards) == 0 && status == nil:
			f.noteOn(n, "the vendor's device plugin offers whole cards only. For shares, set agent.enabled=true.")
		case len(cards) > 0 && status != nil && status.Library == "":
			f.noteOn(n, "libvgpu.so is missing, and the agent serves shares that nothing limits. %s.", getLibrary)
			sharing++
		case len(cards) > 0:
			sharing++
		}
	}
	f.summary = fmt.Sprintf("%d of %s can share cards", sharing, count(total, "NVIDIA node"))
	if total == 0 {
		f.summary = "no node of Inlay's has NVIDIA cards"
	}
	return nil
}

// tally lists counts by name, the largest first.
func tally(counts map[string]int) string {
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for i, name := range names {
		names[i] = fmt.Sprintf("%d x %.60s", counts[name], name)
	}
	return some(names)
}
