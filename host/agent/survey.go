package agent

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/devicelist"
	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
)

const (
	// With the driver's timeout, this takes even a card that hangs out of use within 5 s.
	surveyInterval = time.Second
	// tolerated is how many surveys in a row may fail before no card counts as healthy.
	tolerated = 2
	// planInterval is how soon a change to the container runtime or to the CDI specs is noticed.
	planInterval = 10 * time.Second
)

// A survey keeps the agent's inventory up to date.
type survey struct {
	*agent
	failures int
	nvidia   *devicelist.Node
	planned  time.Time
	// noCDI is what the container runtime said when it was last asked.
	noCDI bool
	asked time.Time

	// The inventory was made from these.
	devices []hal.Device
	node    *corev1.Node
	duties  duties
}

func (s *survey) repeat(ctx context.Context) {
	ticker := time.NewTicker(surveyInterval)
	defer ticker.Stop()
	var logged string
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		err := s.take(ctx)
		if err != nil && err.Error() != logged && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot take stock of the cards")
		}
		logged = fmt.Sprint(err)
	}
}

func (s *survey) take(ctx context.Context) error {
	devices, err := s.backend.Devices(ctx)
	if err == nil {
		s.failures = 0
		return s.adopt(ctx, devices)
	}
	if s.failures++; s.failures > tolerated && ctx.Err() == nil {
		devices = slices.Clone(s.devices)
		for i := range devices {
			devices[i].Healthy, devices[i].Fault = false, "the cards cannot be listed: "+err.Error()
		}
		_ = s.adopt(ctx, devices) // Its error will still be there when the cards are back.
	}
	return err
}

// plan returns how to pass NVIDIA's cards, or nil if there are none.
func (s *survey) plan(ctx context.Context, node *corev1.Node, devices []hal.Device) *devicelist.Plan {
	cards := slices.DeleteFunc(slices.Clone(devices), func(d hal.Device) bool { return d.Vendor != hal.NVIDIA })
	if len(cards) == 0 {
		return nil
	}
	plan := s.host.NVIDIA.Load()
	if plan == nil || plan.Problem != "" || time.Since(s.planned) > planInterval || !reflect.DeepEqual(devices, s.devices) {
		plan, s.planned = s.nvidia.Plan(ctx, node.Status.NodeInfo.ContainerRuntimeVersion, cards), time.Now()
		s.host.NVIDIA.Store(plan)
	}
	return plan
}

// judgeDRA adds to a status what keeps claims from working.
func (s *survey) judgeDRA(ctx context.Context, node *corev1.Node, status *agentstatus.Status) {
	if time.Since(s.asked) > planInterval {
		s.noCDI, s.asked = s.nvidia.LacksCDI(ctx, node.Status.NodeInfo.ContainerRuntimeVersion), time.Now()
	}
	status.DRA = true
	if s.noCDI {
		status.Problems = append(status.Problems, "containers with claims would get no card, since the container runtime does not have CDI enabled; "+
			"use containerd 2, containerd 1.7 with enable_cdi = true, or CRI-O")
	}
	if s.pool.Unshareable() {
		status.Problems = append(status.Problems, "each claim takes whole cards, since the API server lacks the feature gate DRAConsumableCapacity; "+
			"turn it on, and restart the agent")
	}
}

func (s *survey) dutiesFor(node *corev1.Node, devices []hal.Device) duties {
	ds := duties{}
	for _, vendor := range s.rules.Vendors {
		if _, had := s.duties[vendor]; had || slices.ContainsFunc(devices, func(d hal.Device) bool { return string(d.Vendor) == vendor.Word }) {
			ds[vendor] = s.dutyFor(vendor, node)
		}
	}
	return ds
}

func (s *survey) adopt(ctx context.Context, devices []hal.Device) error {
	node, rules := s.cluster.Object(), s.rules
	status := &agentstatus.Status{Devices: len(devices), Problems: s.backend.Problems()}
	// The library and the container toolkit may come with other DaemonSets, and so after the agent.
	if plan := s.plan(ctx, node, devices); plan != nil {
		status.NVIDIA = &agentstatus.NVIDIA{Strategy: string(plan.Strategy), RuntimeHandler: plan.RuntimeHandler, Library: s.host.Library()}
		rules.WholeNVIDIA, rules.NVIDIAFault = status.NVIDIA.Library == "" && !s.options.AllowUnenforcedShares, plan.Problem
		if plan.Problem != "" {
			status.Problems = append(status.Problems, plan.Problem)
		}
	}
	if s.options.Interface == draInterface {
		s.judgeDRA(ctx, node, status)
	}
	ds := s.dutiesFor(node, devices)
	status.ChangingOver = ds.changingOver()
	last := s.status.Load()
	if node == s.node && maps.Equal(ds, s.duties) && reflect.DeepEqual(status, last) && reflect.DeepEqual(devices, s.devices) {
		return nil
	}
	cards, err := rules.Apply(devices, node, s.cluster.Pods())
	if err != nil && s.node != nil {
		// Settings that a new label has made wrong must not hide a card's failure.
		cards, _ = rules.Apply(devices, s.node, s.cluster.Pods())
		node = s.node
	}
	if err != nil && cards == nil {
		return err
	}
	log := klog.FromContext(ctx)
	if s.node == nil || len(devices) != len(s.devices) {
		log.Info("Found devices", "backend", s.backend.Name(), "count", len(devices), "node", node.Name)
	}
	if nvidia := status.NVIDIA; nvidia != nil && (last == nil || !reflect.DeepEqual(nvidia, last.NVIDIA)) {
		log.Info("Serving NVIDIA cards", "strategy", nvidia.Strategy, "runtimeHandler", nvidia.RuntimeHandler, "library", nvidia.Library)
		if rules.WholeNVIDIA {
			log.Info("Offering only whole NVIDIA cards; for shares set the chart's agent.libvgpuImage, or give --allow-unenforced-shares")
		}
	}
	if len(status.ChangingOver) > 0 && (last == nil || !slices.Equal(status.ChangingOver, last.ChangingOver)) {
		log.Info("Taking no new pods until those of the former interface have ended, and no other device plugin runs", "vendors", status.ChangingOver)
	}
	s.devices, s.node, s.duties = devices, node, ds
	s.host.LimitDCUs(cards)
	s.serving.Store(&ds)
	s.inventory.Store(&cards)
	s.status.Store(status)
	s.offer(ds, node, cards, s.noCDI)
	s.stale.Ring()
	return err
}
