package ledger

import (
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Pod is what a pod wants and, once placed, holds. Once it has been shared, only its Object changes.
type Pod struct {
	object                *atomic.Pointer[corev1.Pod]
	Priority              int32
	CPUMilli, MemoryBytes int64
	Requests              []hami.Request
	// Allocation is nil until the pod is placed.
	Allocation hami.Allocation
	// Claims are those with cards, whoever allocated them.
	Claims []Claim
	Claiming
	// initDone is set once the transient requests have given their cards back.
	initDone bool
	// served is set if the allocation was read from a pod that names Inlay, which never gives less than Requests.
	served bool
}

// Describe reads what a pod wants, but for its claims. With an error the result is still the best reading.
func Describe(vendors hami.Vendors, object *corev1.Pod) (*Pod, error) {
	requests, err := vendors.Requests(object)
	pod := &Pod{Priority: corev1helpers.PodPriority(object), Requests: requests, initDone: hami.InitDone(object)}
	pod.setObject(object)
	pod.Others = object.Spec.ResourceClaims
	// The general rule costs several maps for each pod, and for most pods comes to a plain sum.
	if spec := &object.Spec; len(spec.InitContainers)+len(spec.Overhead)+len(object.Status.ContainerStatuses) == 0 && spec.Resources == nil {
		for i := range spec.Containers {
			pod.request(spec.Containers[i].Resources.Requests)
		}
		return pod, err
	}
	pod.request(resourcehelper.PodRequests(object, resourcehelper.PodResourcesOptions{
		UseStatusResources: true,
		InPlacePodLevelResourcesVerticalScalingEnabled: true,
	}))
	return pod, err
}

// Object returns the pod's object, or nil for the zero Pod. That of a placed pod follows the API's for as long as the other
// fields hold, so that no older version stays in memory.
func (p *Pod) Object() *corev1.Pod {
	if p.object == nil {
		return nil
	}
	return p.object.Load()
}

// setObject leaves the pod's copies with the object that they have.
func (p *Pod) setObject(object *corev1.Pod) {
	p.object = new(atomic.Pointer[corev1.Pod])
	p.object.Store(object)
}

// As returns a copy of the pod that has another object.
func (p *Pod) As(object *corev1.Pod) *Pod {
	other := *p
	other.setObject(object)
	return &other
}

func (p *Pod) request(resources corev1.ResourceList) {
	cpu, memory := resources[corev1.ResourceCPU], resources[corev1.ResourceMemory]
	p.CPUMilli += cpu.MilliValue()
	p.MemoryBytes += memory.Value()
}

// PlacedPod returns a copy of the pod that holds the allocation.
func (p *Pod) PlacedPod(allocation hami.Allocation) *Pod {
	held := p.As(p.Object())
	held.Allocation, held.Else = allocation, nil
	held.claimAllocation()
	return held
}

// Holds reports whether one of the pod's requests still counts.
func (p *Pod) Holds(request hami.Request) bool { return !request.Transient || !p.initDone }

// Shape returns the pod as plugins see it, less labels and annotations.
func (p *Pod) Shape() *abi.Pod {
	shape := &abi.Pod{Priority: p.Priority, CpuMilli: p.CPUMilli, MemoryBytes: p.MemoryBytes}
	for _, request := range p.Requests {
		shape.Requests = append(shape.Requests, request.Request)
	}
	return shape
}

func (p *Pod) holdsSame(other *Pod) bool {
	return p.CPUMilli == other.CPUMilli && p.MemoryBytes == other.MemoryBytes && p.initDone == other.initDone &&
		(p.Object().DeletionTimestamp == nil) == (other.Object().DeletionTimestamp == nil) &&
		p.Priority == other.Priority && p.Scope() == other.Scope() &&
		slices.EqualFunc(p.annotated(), other.annotated(), slices.Equal) && slices.EqualFunc(p.Claims, other.Claims, Claim.same)
}

// Use is an amount of a card.
type Use struct {
	Slots, Cores int32
	MemoryMiB    int64
}

// plus saturates, because an allocation may have been written by hand.
func (u Use) plus(v Use) Use {
	const mostCores = 1 << 30
	return Use{u.Slots + v.Slots, int32(min(int64(u.Cores)+int64(v.Cores), mostCores)), u.MemoryMiB + v.MemoryMiB}
}

// A peak follows what a pod holds of one thing as its containers start, and keeps the most at any time.
// A transient container runs beside the sidecars before it, and nothing else.
type peak struct{ lasting, most Use }

func (p *peak) add(u Use, transient bool) {
	now := p.lasting.plus(u)
	p.most = Use{max(p.most.Slots, now.Slots), max(p.most.Cores, now.Cores), max(p.most.MemoryMiB, now.MemoryMiB)}
	if !transient {
		p.lasting = now
	}
}

// A holding is what a pod holds of one card. With no id it is Slots whole cards whose names are unknown.
type holding struct {
	vendor, id string
	peak
}

// holdings leaves out what the pod's claims hold.
func (p *Pod) holdings(h *hardware) []holding {
	var holdings []holding
	add := func(request hami.Request, id string, u Use) {
		i := slices.IndexFunc(holdings, func(held holding) bool { return held.id == id && held.vendor == request.Vendor })
		if i < 0 {
			i, holdings = len(holdings), append(holdings, holding{vendor: request.Vendor, id: id})
		}
		holdings[i].add(u, request.Transient)
	}
	for i, request := range p.Requests {
		switch {
		case p.Allocation == nil, p.ClaimOf(i) != "":
		case len(p.Allocation[i]) == 0:
			add(request, "", Use{Slots: request.Count})
		case p.Holds(request):
			for _, share := range p.Allocation[i] {
				use := Use{1, share.Cores, share.MemoryMiB}
				if p.served {
					use = atLeast(use, request, h.find(request.Vendor, share.CardID))
				}
				add(request, share.CardID, use)
			}
			if unnamed := request.Count - int32(len(p.Allocation[i])); p.served && unnamed > 0 {
				add(request, "", Use{Slots: unnamed})
			}
		}
	}
	return holdings
}

// atLeast raises a share to what its container asks of the card, since a pod's owner cannot edit that. It undoes the
// shrinking of an annotation before this process saw the pod.
func atLeast(share Use, request hami.Request, card *abi.Card) Use {
	if card == nil {
		return share
	}
	return Use{share.Slots, max(share.Cores, request.CoresOn(card)), max(share.MemoryMiB, request.MemoryOn(card))}
}
