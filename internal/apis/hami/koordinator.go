package hami

import (
	"cmp"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Koordinator's resources for GPUs. Percentages and bytes are for all of a container's cards together.
const (
	koordinatorGPU    corev1.ResourceName = "koordinator.sh/gpu"
	koordinatorCores  corev1.ResourceName = "koordinator.sh/gpu-core"
	koordinatorBytes  corev1.ResourceName = "koordinator.sh/gpu-memory"
	koordinatorRatio  corev1.ResourceName = "koordinator.sh/gpu-memory-ratio"
	koordinatorShared corev1.ResourceName = "koordinator.sh/gpu.shared"
)

const wholePercent, bytesPerMiB = 100, 1 << 20

var koordinatorResources = []corev1.ResourceName{koordinatorGPU, koordinatorCores, koordinatorBytes, koordinatorRatio, koordinatorShared}

// KoordinatorOffer returns what some of the vendor's cards come to in Koordinator's resources, if it takes those.
func (v *Vendor) KoordinatorOffer(cards, memoryMiB int64) map[corev1.ResourceName]int64 {
	offer := make(map[corev1.ResourceName]int64, len(v.Koordinator))
	for _, name := range v.Koordinator {
		offer[name] = cards * wholePercent
		if name == koordinatorBytes {
			offer[name] = memoryMiB * bytesPerMiB
		}
	}
	return offer
}

// Translate adds to a container the vendor's own resources for what it asks of Koordinator's, since only those make a kubelet
// call the device plugin. It reports whether it asks for any. What cannot be translated is left for Requests to report.
func (v *Vendor) Translate(container *corev1.Container) (asks bool) {
	limits, err := v.fromKoordinator(container)
	if limits != nil && err == nil && container.Resources.Limits != nil {
		maps.Copy(container.Resources.Limits, limits)
	}
	return limits != nil
}

func amountOf(container *corev1.Container, name corev1.ResourceName) (resource.Quantity, bool) {
	amount, given := container.Resources.Limits[name]
	if !given {
		amount, given = container.Resources.Requests[name]
	}
	return amount, given
}

// fromKoordinator returns nil for a container that asks for none of Koordinator's resources. With an error it returns one card.
func (v *Vendor) fromKoordinator(container *corev1.Container) (corev1.ResourceList, error) {
	var asked koordinatorRequest
	for _, name := range v.Koordinator {
		if amount, _ := amountOf(container, name); !amount.IsZero() {
			asked.note(name, amount)
		}
	}
	if asked.first == "" {
		return nil, nil
	}
	number := func(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }
	cards, err := asked.cards()
	if err != nil {
		return corev1.ResourceList{v.Count: number(1)}, err
	}
	limits := corev1.ResourceList{v.Count: number(cards), v.Cores: number((asked.gpu + asked.cores) / cards)}
	if unit := cards * bytesPerMiB * v.MemoryFactor; asked.bytes > 0 {
		limits[v.Memory] = number((asked.bytes + unit - 1) / unit)
	} else {
		limits[v.MemoryPercent] = number((asked.gpu + asked.ratio) / cards)
	}
	// A pod that has been admitted has both, and may be admitted again, or copied.
	var own corev1.ResourceName
	translated := true
	for _, name := range []corev1.ResourceName{v.Count, v.Memory, v.MemoryPercent, v.Cores} {
		amount, given := amountOf(container, name)
		wanted, needed := limits[name]
		translated = translated && given == needed && amount.Equal(wanted)
		if given {
			own = cmp.Or(own, name)
		}
	}
	if own != "" && !translated {
		return limits, fmt.Errorf("%s cannot be mixed with %s; ask with Koordinator's resources or with the vendor's", asked.first, own)
	}
	return limits, nil
}

type koordinatorRequest struct {
	gpu, cores, bytes, ratio, shared int64
	first                            corev1.ResourceName
	err                              error
}

func (k *koordinatorRequest) note(name corev1.ResourceName, amount resource.Quantity) {
	const mostBytes = 1 << 44
	k.first = cmp.Or(k.first, name)
	target, most := &k.gpu, int64(MaxCards*wholePercent)
	switch name {
	case koordinatorCores:
		target = &k.cores
	case koordinatorRatio:
		target = &k.ratio
	case koordinatorBytes:
		target, most = &k.bytes, mostBytes
	case koordinatorShared:
		target, most = &k.shared, MaxCards
	}
	if amount.Sign() < 0 || amount.CmpInt64(most) > 0 {
		k.err = cmp.Or(k.err, fmt.Errorf("%s is %s; write a number from 1 to %d", name, &amount, most))
		return
	}
	*target = amount.Value()
}

// cards returns over how many cards the request is divided, or what is wrong with it.
func (k *koordinatorRequest) cards() (int64, error) {
	switch {
	case k.err != nil:
		return 0, k.err
	case k.gpu > 0 && k.cores+k.bytes+k.ratio+k.shared > 0:
		return 0, fmt.Errorf("%s is both cores and memory, so it cannot be mixed with Koordinator's other GPU resources; keep it or them", koordinatorGPU)
	case k.bytes > 0 && k.ratio > 0:
		return 0, fmt.Errorf("%s and %s both give the memory; keep one", koordinatorBytes, koordinatorRatio)
	case k.gpu+k.bytes+k.ratio == 0:
		return 0, fmt.Errorf("%s gives no memory; add %s or %s", k.first, koordinatorBytes, koordinatorRatio)
	case k.bytes > 0 && k.bytes < bytesPerMiB:
		return 0, fmt.Errorf("%s is %d, but it counts bytes; write an amount such as 8Gi", koordinatorBytes, k.bytes)
	}
	cards := cmp.Or(k.shared, max(1, max(k.gpu, k.cores, k.ratio)/wholePercent))
	for _, part := range []struct {
		name    corev1.ResourceName
		percent int64
	}{{koordinatorGPU, k.gpu}, {koordinatorCores, k.cores}, {koordinatorRatio, k.ratio}} {
		switch {
		case k.shared == 0 && part.percent > wholePercent && part.percent%wholePercent != 0:
			return 0, fmt.Errorf("%s is %d, but above 100 it counts whole cards; write a multiple of 100", part.name, part.percent)
		case part.percent%cards != 0 || part.percent > cards*wholePercent:
			return 0, fmt.Errorf("%s is %d, which cannot be divided evenly over %d cards with at most 100 each", part.name, part.percent, cards)
		}
	}
	return cards, nil
}
