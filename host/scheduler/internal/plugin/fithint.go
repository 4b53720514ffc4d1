package plugin

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	pluginnames "k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/inlay-scheduler/inlay/internal/hami"
)

// NodeResourcesFit's queueing hint forgets its ignored resources. It therefore takes no node to fit a pod that asks
// for a card's memory or cores, and never wakes one. This file does it instead.

// standInForFit has the queue consult Inlay's hints about such a pod.
func (p *Plugin) standInForFit(failure *framework.FitError) {
	plugins := failure.Diagnosis.UnschedulablePlugins
	if plugins.Has(pluginnames.NodeResourcesFit) && slices.ContainsFunc(p.Vendors, func(v *hami.Vendor) bool { return asksShare(failure.Pod, v) }) {
		plugins.Insert(Name)
	}
}

func (p *Plugin) afterAllocatableChange(_ klog.Logger, pod *corev1.Pod, before, after any) (fwk.QueueingHint, error) {
	_, node, err := schedutil.As[*corev1.Node](before, after)
	if err != nil || slices.ContainsFunc(p.Vendors, func(v *hami.Vendor) bool { return v.Allocatable(node) > 0 && asksShare(pod, v) }) {
		return fwk.Queue, err
	}
	return fwk.QueueSkip, nil
}

func asksShare(pod *corev1.Pod, vendor *hami.Vendor) bool {
	for _, name := range vendor.ShareResources() {
		for row := range hami.Rows(pod) {
			if _, asks := hami.ContainerAt(pod, row).Resources.Requests[name]; asks {
				return true
			}
		}
	}
	return false
}
