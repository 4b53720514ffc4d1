package doctor

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/hal"
)

// pluginWords tell from a DaemonSet's name and images whose cards it is for. The first that matches counts.
var pluginWords = []struct {
	vendor hal.Vendor
	words  *regexp.Regexp
}{
	{hal.DCU, regexp.MustCompile(`\b([dh]cu|hygon)\b`)},
	{hal.AMD, regexp.MustCompile(`\b(amd|amdgpu|rocm)\b`)},
	{hal.NVIDIA, regexp.MustCompile(`\b(nvidia|nvdp|hami|vgpu)\b`)},
}

// companions have a device plugin's image, name or folder, and serve no cards.
var companions = regexp.MustCompile(`labell?er|feature-discovery|mps-control|exporter|validator|installer|rdma|sriov`)

// pluginVendor returns the vendor whose cards a DaemonSet offers to the kubelet, or "".
func pluginVendor(ds *appsv1.DaemonSet) hal.Vendor {
	pod, text := &ds.Spec.Template.Spec, ds.Name
	for _, container := range pod.Containers {
		text += " " + container.Image
	}
	hasSockets := slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && path.Base(v.HostPath.Path) == "device-plugins" })
	if own := ds.Spec.Template.Labels; isAgent(own) || own[deviceConfigLabel] != "" || companions.MatchString(ds.Name) ||
		!hasSockets && !strings.Contains(text, "device-plugin") {
		return ""
	}
	for _, known := range pluginWords {
		if known.words.MatchString(strings.ToLower(text)) {
			return known.vendor
		}
	}
	return ""
}

// runsOn returns a test of whether a DaemonSet has a pod on a node.
func runsOn(ds *appsv1.DaemonSet) func(*node) bool {
	pod := &corev1.Pod{Spec: ds.Spec.Template.Spec}
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	// A DaemonSet's pods tolerate the taints of a node's conditions by themselves.
	bars := func(taint *corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	}
	return func(n *node) bool {
		selected, _ := affinity.Match(n.Node) // A malformed term selects nothing.
		_, barred := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), n.Spec.Taints, pod.Spec.Tolerations, bars, true)
		return selected && !barred
	}
}

func (c *cluster) checkDevicePlugins(_ context.Context, f *findings) error {
	switch {
	case c.nodesErr != nil:
		return c.nodesErr
	case !c.runsAgents():
		f.summary = "no agent is installed, so the nodes keep their own"
		return nil
	}
	f.summary = "no other device plugin serves Inlay's cards"
	for i := range c.daemonSets {
		ds := &c.daemonSets[i]
		vendor := pluginVendor(ds)
		if vendor == "" {
			continue
		}
		wayOut := "Keep it off these nodes with a node selector or affinity"
		if ds.Spec.Template.Spec.NodeSelector[operatorLabel] != "" {
			wayOut = "Label these nodes " + operatorLabel + "=false"
		}
		runs := runsOn(ds)
		for _, n := range c.nodes {
			// A node without a sign of any cards may have this vendor's.
			if (n.has(vendor) || len(n.vendors) == 0 && n.status == nil) && runs(n) {
				f.summary = "the kubelet takes one plugin for each resource"
				f.failOn(n, "DaemonSet %s/%s is a second device plugin for the %s cards. %s before the agent comes. To keep it, set agent.enabled=false.",
					ds.Namespace, ds.Name, vendor, wayOut)
			}
		}
	}
	return nil
}

// operatorLabel is how NVIDIA's GPU Operator selects its device plugin's nodes.
const operatorLabel = "nvidia.com/gpu.deploy.device-plugin"
