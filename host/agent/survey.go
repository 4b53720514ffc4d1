package agent

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/hal"
)

const (
	// With the driver's timeout, this takes even a card that hangs out of use within 5 s.
	surveyInterval = time.Second
	// tolerated is how many surveys in a row may fail before no card counts as healthy.
	tolerated = 2
)

// A survey keeps the agent's inventory up to date.
type survey struct {
	*agent
	failures int

	// The inventory was made from these.
	devices     []hal.Device
	node        *corev1.Node
	wholeNVIDIA bool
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

func (s *survey) adopt(ctx context.Context, devices []hal.Device) error {
	node, rules := s.cluster.Object(), s.rules
	// The library may come with another DaemonSet, and so after the agent.
	library, present := s.host.Library()
	rules.WholeNVIDIA = !present && !s.options.AllowUnenforcedShares
	if node == s.node && rules.WholeNVIDIA == s.wholeNVIDIA && reflect.DeepEqual(devices, s.devices) {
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
	if rules.WholeNVIDIA && !s.wholeNVIDIA && slices.ContainsFunc(devices, func(d hal.Device) bool { return d.Vendor == hal.NVIDIA }) {
		log.Info("Offering only whole NVIDIA cards; for shares install HAMi's library, or give --allow-unenforced-shares", "library", library)
	}
	s.devices, s.node, s.wholeNVIDIA = devices, node, rules.WholeNVIDIA
	s.inventory.Store(&cards)
	s.plugins.Offer(cards.Offers())
	s.stale.Ring()
	return err
}
