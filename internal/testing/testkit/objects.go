// Package testkit builds the nodes and pods that tests need.
package testkit

import (
	"cmp"
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

// Node returns a simulated node with 128 cores, 1 TiB and cards from the catalogue.
func Node(name, card string, cards int) *corev1.Node {
	spec := simnode.Spec{Name: name, CPUMilli: 128_000, MemoryMiB: 1 << 20, MaxPods: 110, Cards: cards, HandOver: hami.HandOverNone}
	var err error
	spec.Card, err = hal.FindCard(cmp.Or(card, "A10"))
	if err != nil {
		panic(err)
	}
	node, err := spec.Node(context.Background())
	if err != nil {
		panic(err)
	}
	return node
}

// Registered returns a simulated node whose registration for a vendor is given as text.
func Registered(name string, vendor hal.Vendor, registration string) *corev1.Node {
	node, v := Node(name, "", 0), hami.DefaultVendors().Find(string(vendor))
	node.Annotations[v.RegisterKey] = registration
	node.Status.Allocatable[v.Count] = resource.MustParse("100")
	return node
}

// Want is one container's limits.
type Want map[corev1.ResourceName]string

// share leaves out memory of 0 and cores below 0.
func share(vendor hal.Vendor, cards, memoryMiB, cores int64) Want {
	v, text := hami.DefaultVendors().Find(string(vendor)), func(n int64) string { return resource.NewQuantity(n, resource.DecimalSI).String() }
	want := Want{v.Count: text(cards)}
	if memoryMiB > 0 {
		want[v.Memory] = text(memoryMiB)
	}
	if cores >= 0 {
		want[v.Cores] = text(cores)
	}
	return want
}

// GPU asks for NVIDIA cards. Memory of 0 and cores below 0 are left out.
func GPU(cards, memoryMiB, cores int64) Want { return share(hal.NVIDIA, cards, memoryMiB, cores) }

// DCU is like GPU for Hygon's cards.
func DCU(cards, memoryMiB, cores int64) Want { return share(hal.DCU, cards, memoryMiB, cores) }

// AMD is like GPU for AMD's cards.
func AMD(cards, memoryMiB, cores int64) Want { return share(hal.AMD, cards, memoryMiB, cores) }

// With returns the limits with one more.
func (w Want) With(name corev1.ResourceName, amount string) Want {
	more := Want{name: amount}
	maps.Copy(more, w)
	return more
}

// CPU returns the limits with CPU.
func (w Want) CPU(milli int64) Want {
	return w.With(corev1.ResourceCPU, resource.NewMilliQuantity(milli, resource.DecimalSI).String())
}

// Container returns a container whose requests equal its limits, as the API server would make them.
func (w Want) Container(name string) corev1.Container {
	limits := corev1.ResourceList{}
	for resourceName, amount := range w {
		limits[resourceName] = resource.MustParse(amount)
	}
	return corev1.Container{Name: name, Image: "example.com/app", Resources: corev1.ResourceRequirements{Limits: limits, Requests: limits.DeepCopy()}}
}

// Sidecar is like Container for an init container that keeps running.
func (w Want) Sidecar(name string) corev1.Container {
	container := w.Container(name)
	container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	return container
}

// Pod returns a pod for Inlay in the default namespace, with a container for each Want.
func Pod(name string, wants ...Want) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault, Annotations: map[string]string{}, Labels: map[string]string{}},
		Spec:       corev1.PodSpec{SchedulerName: "inlay"},
	}
	for i, want := range wants {
		pod.Spec.Containers = append(pod.Spec.Containers, want.Container(string(rune('a'+i))))
	}
	return pod
}
