package devicelist

import (
	"context"
	"fmt"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/node/backends"
	"github.com/inlay-scheduler/inlay/internal/node/hostfs"
)

// A Node makes plans, for one goroutine at a time.
type Node struct {
	Root   hostfs.Root
	Wanted Strategy
	// RuntimeEndpoint is the container runtime's socket, unless it is in a usual place.
	RuntimeEndpoint string
	// Fake cards have no device files.
	Fake bool

	// containerd is its latest answer, which outlasts a restart of it.
	containerd *containerdConfig
}

// Plan looks at the node, and returns how to pass these cards. The version is the runtime's in the Node's status.
func (n *Node) Plan(ctx context.Context, runtimeVersion string, cards []hal.Device) *Plan {
	plan := &Plan{Strategy: n.Wanted, node: n}
	if n.Wanted != Auto && n.Wanted != CDI {
		return plan
	}
	runtime := n.runtime(ctx, runtimeVersion)
	noCDI := "the container runtime does not have CDI enabled"
	if runtime.cdi || n.Wanted == CDI {
		var err error
		if plan.cdiNames, err = n.prepareCDI(runtime.specDirs, cards); err == nil {
			plan.Strategy = CDI
			return plan
		}
		noCDI = err.Error()
	}
	switch {
	case n.Wanted == CDI:
		plan.Strategy, plan.Problem = "", noCDI
	case !runtime.nvidiaIsDefault && n.Root.Has(backends.GKEDriver+"/lib64"):
		plan.Strategy = DriverMount
	case runtime.known && runtime.nvidiaHandler == "":
		plan.Strategy, plan.Problem = "", fmt.Sprintf("nothing would give a container NVIDIA's driver: containerd has no handler for "+
			"NVIDIA's runtime, and %s; install NVIDIA's container toolkit, or give --device-list-strategy", noCDI)
	default:
		plan.Strategy = n.toolkitStrategy(runtime.nvidiaBinary)
		if !runtime.nvidiaIsDefault {
			plan.RuntimeHandler = runtime.nvidiaHandler
		}
	}
	return plan
}
