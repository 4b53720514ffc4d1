package simqos

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/fake"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// wholeShare stands for the card memory of a pod whose script names none.
const wholeShare = -1

var vendors = hami.DefaultVendors()

func sharesOf(pod *corev1.Pod) (shares []hami.Share) {
	requests, _ := vendors.Requests(pod) // A pod that cannot be read was given no cards.
	allocation, _ := hami.ReadAllocation(pod, requests)
	for i, request := range requests {
		if !request.Transient {
			shares = append(shares, allocation[i]...)
		}
	}
	return shares
}

// cards stands a fake backend behind a node's registration, with the pods' load for its script.
type cards struct {
	registrations []string
	devices       []hal.Device
	// fakeIDs holds the backend's own id for each device.
	fakeIDs    []string
	meter      hal.Meter
	conditions map[int]fake.Condition
}

func (c *cards) follow(ctx context.Context, node *corev1.Node) error {
	var registrations []string
	for _, vendor := range vendors {
		registrations = append(registrations, node.Annotations[vendor.RegisterKey])
	}
	if slices.Equal(registrations, c.registrations) {
		return nil
	}
	*c = cards{registrations: registrations}
	for i, vendor := range vendors {
		registered, _ := hami.DecodeCards(registrations[i]) // The scheduler reports one that cannot be read.
		for _, card := range registered {
			c.devices = append(c.devices, hal.Device{ID: card.ID, Vendor: hal.Vendor(vendor.Word), Index: int(card.Index), Memory: hal.Known(hal.MiB(card.MemoryMiB))})
		}
	}
	if len(c.devices) == 0 {
		return nil
	}
	// What the backend makes of a load does not depend on the kind of card.
	backend := fake.New(fake.Options{Card: hal.Catalogue()[0], Count: len(c.devices), Script: func() (map[int]fake.Condition, error) { return c.conditions, nil }})
	devices, err := backend.Devices(ctx)
	for _, device := range devices {
		c.fakeIDs = append(c.fakeIDs, device.ID)
	}
	c.meter = backend.(hal.Meter)
	return err
}

// measure gives each pod a process on each of its cards, whose id is the pod's position.
func (c *cards) measure(ctx context.Context, s *qos.Sample, running []*process) error {
	if err := c.follow(ctx, s.Node); err != nil || len(c.fakeIDs) == 0 {
		return err
	}
	c.conditions = map[int]fake.Condition{}
	given := make([]map[*corev1.Pod]hal.MiB, len(c.devices))
	for i, device := range c.devices {
		given[i] = map[*corev1.Pod]hal.MiB{}
		var condition fake.Condition
		free := device.Memory.Value
		for pid, p := range running {
			for _, share := range p.shares {
				if share.CardID == device.ID {
					given[i][p.pod] += hal.MiB(share.MemoryMiB)
				}
			}
			memory, onCard := given[i][p.pod]
			if p.use.CardMemoryMiB != wholeShare {
				memory = hal.MiB(p.use.CardMemoryMiB)
			}
			if onCard {
				memory = min(memory, free)
				free -= memory
				condition.Processes = append(condition.Processes, hal.Process{PID: pid, Memory: hal.Known(memory), Utilization: hal.Known(hal.Percent(p.use.CardUtilization))})
			}
		}
		c.conditions[i] = condition
	}
	usages, err := c.meter.Usage(ctx)
	for i, device := range c.devices {
		s.AddCard(qos.Card{Device: device, Usage: usages[c.fakeIDs[i]], Shares: given[i], Owner: func(pid int) (*corev1.Pod, bool) { return running[pid].pod, true }})
	}
	return err
}
