package hami

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A Request is what one container wants from one vendor.
type Request struct {
	*abi.Request
	From *Vendor
	// Row is the container's position in the pod, init containers first.
	Row int
	// Claim names the ResourceClaim that the request comes from instead, and Entry the request in a claim.
	Claim, Entry string
}

// ShareOf returns what the request comes to on a card.
func (r Request) ShareOf(card *abi.Card) Share {
	share := Share{CardID: card.Id, Type: card.Vendor, MemoryMiB: r.MemoryOn(card), Cores: r.CoresOn(card), Claimed: card.Variant != 0}
	if r.From.ComputeUnits {
		share.Type = card.Model
	}
	return share
}

// Requests reads a pod's requests, in the order in which its containers start. Along with an error it still
// returns every request as best it can, because a pod that is already running holds its cards regardless.
func (vs Vendors) Requests(pod *corev1.Pod) ([]Request, error) {
	var requests []Request
	var first error
	inits := len(pod.Spec.InitContainers)
	for row := range Rows(pod) {
		container := ContainerAt(pod, row)
		for _, vendor := range vs {
			reader := requestReader{vendor: vendor, container: container}
			reader.translate(pod)
			request := reader.read(pod.Annotations)
			if request == nil {
				continue
			}
			if reader.err != nil && first == nil {
				first = fmt.Errorf("container %s: %w", container.Name, reader.err)
			}
			if first == nil && len(pod.Annotations) > 0 {
				first = vendor.misplacedShare(pod)
			}
			sidecar := container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways
			request.Transient = row < inits && !sidecar
			requests = append(requests, Request{Request: request, From: vendor, Row: row})
		}
	}
	return requests, first
}

// misplacedShare reports a share that is written only as an annotation, where it would limit nothing.
func (v *Vendor) misplacedShare(pod *corev1.Pod) error {
	for _, name := range []corev1.ResourceName{v.Memory, v.MemoryPercent, v.Cores} {
		_, misplaced := pod.Annotations[string(name)]
		for row := 0; row < Rows(pod) && misplaced; row++ {
			reader := requestReader{vendor: v, container: ContainerAt(pod, row)}
			_, asked := reader.quantity(name)
			misplaced = !asked
		}
		if misplaced {
			return fmt.Errorf("%s is a resource, and limits nothing as an annotation; move it to the container's resources.limits", name)
		}
	}
	return nil
}

// Rows counts a pod's containers, init containers included.
func Rows(pod *corev1.Pod) int { return len(pod.Spec.InitContainers) + len(pod.Spec.Containers) }

// ContainerAt returns the container in a row.
func ContainerAt(pod *corev1.Pod, row int) *corev1.Container {
	if inits := len(pod.Spec.InitContainers); row >= inits {
		return &pod.Spec.Containers[row-inits]
	}
	return &pod.Spec.InitContainers[row]
}

// InitDone reports whether a pod's transient requests have given their cards back. It needs an init container to
// have run, so that a pod without any reads the same all its life.
func InitDone(pod *corev1.Pod) bool {
	done := false
	for i := range pod.Spec.InitContainers {
		container := &pod.Spec.InitContainers[i]
		if container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			continue
		}
		done = slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.Name == container.Name && s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
		})
		if !done {
			break
		}
	}
	return done
}

// MaxCards is the most cards that one container may ask for, and that one node may register for a vendor.
const MaxCards = 256

// A requestReader keeps the first thing that is wrong with a container.
type requestReader struct {
	vendor    *Vendor
	container *corev1.Container
	err       error
}

func (r *requestReader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// translate has the reader see the vendor's own resources in place of Koordinator's.
func (r *requestReader) translate(pod *corev1.Pod) {
	limits, err := r.vendor.fromKoordinator(r.container)
	if limits == nil {
		return
	}
	// A pod that has not been stored has yet to meet the webhook.
	if _, counted := r.quantity(r.vendor.Count); err == nil && !counted && pod.ResourceVersion != "" {
		err = fmt.Errorf("no node would give it a card for Koordinator's resources alone; turn on Inlay's pod webhook, which adds %s, and create the pod again", r.vendor.Count)
	}
	r.err, r.container = err, &corev1.Container{Resources: corev1.ResourceRequirements{Limits: limits}}
}

func (r *requestReader) quantity(name corev1.ResourceName) (resource.Quantity, bool) {
	quantity, ok := r.container.Resources.Limits[name]
	if !ok && !r.vendor.LimitsOnly {
		quantity, ok = r.container.Resources.Requests[name]
	}
	return quantity, ok
}

// within returns a resource's value, forced into a range with a complaint if it lies outside.
func (r *requestReader) within(name corev1.ResourceName, low, high int64, unit string) (int32, bool) {
	quantity, ok := r.quantity(name)
	if !ok {
		return 0, false
	}
	switch {
	case quantity.CmpInt64(low) < 0:
		high = low
	case quantity.CmpInt64(high) <= 0:
		return int32(quantity.Value()), true
	}
	r.fail("%s is %s; write %s", name, &quantity, unit)
	return int32(high), true
}

func (r *requestReader) read(annotations map[string]string) *abi.Request {
	v := r.vendor
	if count, _ := r.quantity(v.Count); count.Sign() <= 0 {
		return nil
	}
	request := &abi.Request{Vendor: v.Word, MemoryMib: r.memory()}
	request.Count, _ = r.within(v.Count, 1, MaxCards, "a number of cards up to "+strconv.Itoa(MaxCards))
	percent, _ := r.within(v.MemoryPercent, 0, 100, "a percentage from 0 to 100")
	allMemory := request.MemoryMib == 0 && percent%100 == 0
	if request.MemoryMib == 0 {
		if percent == 0 && v.DefaultMemory > 0 {
			request.MemoryMib = v.DefaultMemory
		} else {
			request.MemoryPercent = cmp.Or(percent, 100)
		}
	}

	var given bool
	if v.ComputeUnits {
		request.CorePercent, given = r.within(v.Cores, 1, 100, "a percentage from 1 to 100")
	} else {
		request.CorePercent, given = r.within(v.Cores, 0, math.MaxInt32, "a percentage from 0 to 100")
	}
	switch {
	case given:
		request.CorePercent = min(request.CorePercent, 100)
	case allMemory: // HAMi's webhook adds this limit; a pod that did not pass through one means the same.
		request.CorePercent = 100
	default:
		request.CorePercent = v.DefaultCores
	}

	request.UseModels = List(strings.ToLower(annotations[v.UseTypeKey]))
	request.AvoidModels = List(strings.ToLower(annotations[v.AvoidTypeKey]))
	request.UseIds, request.AvoidIds = List(annotations[v.UseIDKey]), List(annotations[v.AvoidIDKey])
	request.Modes = strings.TrimSpace(annotations[v.ModeKey])
	if bind := strings.TrimSpace(annotations[v.NUMABindKey]); bind != "" {
		var err error
		if request.SameNuma, err = strconv.ParseBool(bind); err != nil {
			r.fail(`annotation %s is %.40q; write "true" or "false"`, v.NUMABindKey, bind)
		}
	}
	return request
}

// memory returns the MiB asked for, or 0.
func (r *requestReader) memory() int64 {
	v := r.vendor
	quantity, _ := r.quantity(v.Memory)
	unit := "MiB"
	if v.MemoryFactor != 1 {
		unit = fmt.Sprintf("units of %d MiB", v.MemoryFactor)
	}
	// No card has 16 TiB, so a larger number can only be bytes, as in "8Gi" or "500M".
	const mostMiB = 16 << 20
	bytes := quantity.Format == resource.BinarySI && quantity.CmpInt64(bytesPerMiB) >= 0
	switch {
	case quantity.Sign() < 0:
		r.fail("%s is %s; write a positive number of %s", v.Memory, &quantity, unit)
	case bytes || quantity.CmpInt64(mostMiB/v.MemoryFactor) > 0:
		meant := max(1, math.Ceil(quantity.AsApproximateFloat64()/bytesPerMiB/float64(v.MemoryFactor)))
		r.fail("%s is %s, but it counts %s, not bytes; write %.0f", v.Memory, &quantity, unit, meant)
	default:
		return quantity.Value() * v.MemoryFactor
	}
	return 0
}

// List splits a comma list, trims its items and drops the empty ones.
func List(value string) []string {
	var items []string
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
