package allocate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/host/agent/internal/containerspec"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// An allotment is what a claim's allocation gives one request of one vendor's cards. With access for an administrator,
// which holds nothing, its grant has no parts.
type allotment struct {
	grant   *grant.Grant
	cards   []*inventory.Card
	devices []kubeletplugin.Device
}

// Prepare implements kubelet.Preparer. A claim that has its grants gets the same again, with its files made anew.
func (a *Allocator) Prepare(ctx context.Context, claim *resourcev1.ResourceClaim) ([]kubeletplugin.Device, error) {
	allotments, err := a.read(claim)
	if err != nil {
		return nil, err
	}
	defer a.Changed()
	a.mu.Lock()
	defer a.mu.Unlock()
	pods, err := a.livePods(ctx)
	if err != nil {
		return nil, err
	}
	a.catchUp(ctx, pods)

	recorded, _ := a.Grants().HeldBy(claim.UID)
	again := slices.EqualFunc(recorded, allotments, func(g *grant.Grant, each *allotment) bool { return g.SameShares(each.grant) })
	if !again {
		if err := a.dropClaim(claim.UID); err != nil {
			return nil, err
		}
	}
	_, grants := a.Grants().HeldBy(claim.UID)
	var spec containerspec.ClaimSpec
	var devices []kubeletplugin.Device
	for i, each := range allotments {
		if again {
			each.grant = recorded[i].Clone()
		}
		var equipment *containerspec.Equipment
		if equipment, err = a.equipRequest(each, grants, pods, again); err != nil {
			err = fmt.Errorf("request %s: %w", each.grant.Claim.Request, err)
			break
		}
		// A container gets all of a request's devices, so one of them may stand for all.
		each.devices[0].CDIDeviceIDs = spec.Add(each.grant, equipment)
		grants, devices = append(grants, each.grant), append(devices, each.devices...)
	}
	if err == nil {
		err = a.save(grants)
	}
	if err == nil {
		err = a.Host.WriteClaim(claim.UID, spec)
	}
	if err != nil && !again {
		err = errors.Join(err, a.dropClaim(claim.UID))
	}
	if err != nil {
		return nil, err
	}
	return devices, nil
}

// read finds the cards that the agent's driver is to give a claim.
func (a *Allocator) read(claim *resourcev1.ResourceClaim) (allotments []*allotment, err error) {
	cards := a.Cards()
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != dra.Name {
			continue
		}
		found := slices.IndexFunc(cards, func(c *inventory.Card) bool { return c.Registered() && dra.DeviceName(c.Device) == result.Device })
		if found < 0 || result.Pool != a.NodeName {
			return nil, fmt.Errorf("the node offers no device %s/%s", result.Pool, result.Device)
		}
		card := cards[found]
		request := grant.Claim{UID: claim.UID, Namespace: claim.Namespace, Name: claim.Name, Request: resourceclaim.BaseRequestRef(result.Request)}
		at := slices.IndexFunc(allotments, func(each *allotment) bool { return *each.grant.Claim == request && each.grant.Vendor == card.From.Word })
		if at < 0 {
			at, allotments = len(allotments), append(allotments, &allotment{grant: &grant.Grant{Claim: &request, Vendor: card.From.Word}})
		}
		each := allotments[at]
		each.cards = append(each.cards, card)
		each.devices = append(each.devices, kubeletplugin.Device{
			Requests: []string{result.Request}, PoolName: result.Pool, DeviceName: result.Device, ShareID: result.ShareID,
		})
		if !ptr.Deref(result.AdminAccess, false) {
			each.grant.Parts = append(each.grant.Parts, partOf(card, result))
		}
	}
	if len(allotments) == 0 {
		return nil, errors.New("it has no device of " + dra.Name)
	}
	return allotments, nil
}

// partOf leaves amounts that are too large as they are, for verify to refuse.
func partOf(card *inventory.Card, result resourcev1.DeviceRequestAllocationResult) grant.Part {
	share := dra.Drivers{}.Shares(&resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{result}}})[0]
	if share.Whole {
		return grant.Part{CardID: card.Entry.ID, MemoryMiB: int64(card.Entry.MemoryMiB), Cores: min(card.FullCores(), card.Entry.Cores)}
	}
	cores := (&abi.Request{CorePercent: share.Cores}).CoresOn(card.From.Describe(card.Entry))
	return grant.Part{CardID: card.Entry.ID, MemoryMiB: share.MemoryMiB, Cores: cores}
}

// equipRequest verifies an allotment against the other grants, unless that was done before, and makes its files.
func (a *Allocator) equipRequest(each *allotment, others grant.Grants, pods []*corev1.Pod, verified bool) (*containerspec.Equipment, error) {
	request := each.grant.Claim
	holder := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return hasClaim(pod, request) })
	if holder < 0 {
		return nil, errors.New("no pod on the node has the claim")
	}
	order := containerspec.Order{Grant: each.grant, Pod: pods[holder], Container: &corev1.Container{}, Held: inForce(others, pods), Known: others}
	for i, u := range usersOf(request, pods) {
		// Limits are in variables and files of fixed names, and number the container's cards.
		clash := slices.IndexFunc(others, func(g *grant.Grant) bool { return g.Claim != nil && g.Vendor == each.grant.Vendor && u.names(g.Claim) })
		if clash >= 0 && !verified {
			return nil, fmt.Errorf("container %s of pod %s also has %s cards from request %s of claim %s; ask for all its cards in one request",
				u.container.Name, u.pod.Name, each.grant.Vendor, others[clash].Claim.Request, others[clash].Claim.Name)
		}
		// The users get the same equipment, so none may opt out of the library for the others.
		if i == 0 || !containerspec.AvoidsLibrary(u.container) {
			order.Pod, order.Container = u.pod, u.container
		}
	}
	switch {
	case len(each.grant.Parts) == 0:
		return a.Host.Whole(each.cards), nil
	case verified:
		order.Cards = each.cards
	default:
		if err := a.verify(&order, each.cards[0].From); err != nil {
			return nil, err
		}
	}
	return a.Host.Equip(order)
}

// Unprepare implements kubelet.Preparer.
func (a *Allocator) Unprepare(claim types.UID) error {
	defer a.Changed()
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.dropClaim(claim)
}

// dropClaim removes the files first, since only the record leads back to them after a crash.
func (a *Allocator) dropClaim(claim types.UID) error {
	own, others := a.Grants().HeldBy(claim)
	if err := a.Host.RemoveClaim(claim); err != nil || len(own) == 0 {
		return err
	}
	return a.save(others)
}

// sweepClaims drops the claims that the scheduler counts as free although the kubelet has not given them back: their
// pods were deleted by force, or it has lost its checkpoint.
func (a *Allocator) sweepClaims(ctx context.Context, pods []*corev1.Pod) (failure error) {
	seen := sets.New[types.UID]()
	for _, g := range a.Grants() {
		if g.Claim == nil || seen.Has(g.Claim.UID) || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return hasClaim(pod, g.Claim) }) {
			continue
		}
		seen.Insert(g.Claim.UID)
		claim, err := a.Client.ResourceV1().ResourceClaims(g.Claim.Namespace).Get(ctx, g.Claim.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && (claim.UID != g.Claim.UID || dra.NodeOf(claim.Status.Allocation) != a.NodeName) {
			err = a.dropClaim(g.Claim.UID)
		}
		failure = errors.Join(failure, err)
	}
	return failure
}
