// Package audit checks a scheduler's work from the API's objects alone. On purpose it shares no code with the
// scheduler, not even the parsers, so that a mistake there cannot hide itself here.
package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
)

type vendor struct {
	count, memory, cores        corev1.ResourceName
	register, allocated, models string
	// computeUnits is set if cores are registered and allocated as units, though asked for in percent.
	computeUnits bool
	// product is the node label with the model of cards that are not registered.
	product string
}

var vendors = []vendor{
	{"nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores", "hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated", "nvidia.com/use-gputype", false, "nvidia.com/gpu.product"},
	{"hygon.com/dcunum", "hygon.com/dcumem", "hygon.com/dcucores", "hami.io/node-dcu-register", "hami.io/dcu-devices-allocated", "hygon.com/use-dcutype", false, ""},
	{"amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores", "hami.io/node-amd-register", "hami.io/amd-devices-allocated", "amd.com/use-gputype", true, "amd.com/gpu.product-name"},
}

type card struct {
	ID                     string
	Type                   string
	Count, Devmem, Devcore int64
	Health                 bool
}

// amounts maps a thing on a node, such as "cpu" or "memory of card X", to a quantity.
type amounts map[string]int64

type node struct {
	limits, used amounts
	cards        map[string]card
	// registered holds the keys of the registrations that the node has.
	registered map[string]bool
	labels     map[string]string
}

type placement struct {
	node  *node
	name  string
	holds amounts

	quotas  []*quota
	charged amounts
	group   *group
	peers   []*peers
}

// An Auditor follows pods through time, and so also finds an excess that has ended since.
type Auditor struct {
	// Violations says what was wrong, in order.
	Violations []string

	nodes      map[string]*node
	placed     map[types.UID]*placement
	namesCards bool
	adopting   bool
	// quotas are kept by name, and by the namespaces bound to them.
	quotas, namespaces map[string]*quota
	groups             map[string]*group
	peers              map[peerRule]*peers
	claims             claimRecords
}

// New returns an auditor for a cluster. With namesCards, a pod must name the cards that it asks for; without,
// only the nodes' resources are counted, as for a scheduler that hands out whole cards.
func New(nodes []*corev1.Node, namesCards bool) *Auditor {
	a := &Auditor{nodes: map[string]*node{}, placed: map[types.UID]*placement{}, namesCards: namesCards, claims: newClaimRecords()}
	a.quotas, a.namespaces, a.groups = map[string]*quota{}, map[string]*quota{}, map[string]*group{}
	a.peers = map[peerRule]*peers{}
	for _, object := range nodes {
		n := &node{limits: amounts{}, used: amounts{}, cards: map[string]card{}, registered: map[string]bool{}, labels: object.Labels}
		for name, quantity := range object.Status.Allocatable {
			n.limits[string(name)] = quantity.ScaledValue(scale(name))
		}
		for _, v := range vendors {
			var cards []card
			if value := object.Annotations[v.register]; value != "" {
				n.registered[v.register] = true
				if err := json.Unmarshal([]byte(value), &cards); err != nil {
					a.report("node %s: %s: %v", object.Name, v.register, err)
				}
			}
			for _, c := range cards {
				n.cards[c.ID] = c
				n.limits["slots of card "+c.ID], n.limits["memory of card "+c.ID], n.limits["cores of card "+c.ID] = c.Count, c.Devmem, c.Devcore
			}
		}
		a.nodes[object.Name] = n
	}
	return a
}

func (a *Auditor) report(format string, args ...any) {
	a.Violations = append(a.Violations, fmt.Sprintf(format, args...))
}

// Adopt counts a pod that another scheduler has placed, perhaps under another configuration. It holds what its
// allocation says, and nothing about it is a violation.
func (a *Auditor) Adopt(pod *corev1.Pod) {
	found := a.Violations
	a.adopting = true
	a.Observe(pod, false)
	a.Violations, a.adopting = found, false
}

// Observe takes each version of each pod in the API's order.
func (a *Auditor) Observe(pod *corev1.Pod, deleted bool) {
	p := a.placed[pod.UID]
	if p != nil && p.name != pod.Spec.NodeName {
		a.report("pod %s moved from node %s to %q", pod.Name, p.name, pod.Spec.NodeName)
	}
	if p == nil && pod.Spec.NodeName != "" {
		p = a.place(pod)
		p.group = a.join(pod)
	}
	ended := deleted || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	a.followClaimant(pod, ended)
	if p != nil && ended {
		for thing, amount := range p.holds {
			p.node.used[thing] -= amount
		}
		for _, q := range p.quotas {
			for thing, amount := range p.charged {
				q.used[thing] -= amount
			}
		}
		p.group.leave(deleted)
		for _, others := range p.peers {
			others.thinned = true
		}
		p.holds, p.charged, p.group = nil, nil, nil
	}
}

func (a *Auditor) place(pod *corev1.Pod) *placement {
	p := &placement{node: a.nodes[pod.Spec.NodeName], name: pod.Spec.NodeName}
	a.placed[pod.UID] = p
	if p.node == nil {
		a.report("pod %s is on node %s, which does not exist", pod.Name, p.name)
		return p
	}
	p.holds, p.peers = amounts{"pods": 1}, a.notePeers(pod, p.node)
	running, takes, taken := amounts{}, amounts{}, amounts{}
	for row, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		lasting := row >= len(pod.Spec.InitContainers) || container.RestartPolicy != nil
		ofNode, ofQuota := a.needs(pod, &container, row, p.node)
		p.holds.raise(running, ofNode, lasting)
		takes.raise(taken, ofQuota, lasting)
	}
	a.useClaims(pod, takes)
	a.charge(pod, p, takes)
	for thing, amount := range p.holds {
		if p.node.used[thing] += amount; amount > 0 && p.node.used[thing] > p.node.limits[thing] {
			a.report("pod %s takes %s on node %s to %d of %d", pod.Name, thing, p.name, p.node.used[thing], p.node.limits[thing])
		}
	}
	return p
}

// raise keeps a pod's peak, as one more container starts beside those that are running.
func (all amounts) raise(running, container amounts, lasting bool) {
	for thing, amount := range container {
		if all[thing] = max(all[thing], running[thing]+amount); lasting {
			running[thing] += amount
		}
	}
}

// needs returns what a container holds of its node, and what that comes to in a quota's resources.
func (a *Auditor) needs(pod *corev1.Pod, container *corev1.Container, row int, n *node) (needs, ofQuota amounts) {
	value := func(name corev1.ResourceName) (int64, bool) {
		quantity, ok := container.Resources.Requests[name]
		if !ok {
			quantity, ok = container.Resources.Limits[name]
		}
		return quantity.ScaledValue(scale(name)), ok
	}
	needs, ofQuota = amounts{}, amounts{}
	for _, list := range []corev1.ResourceList{container.Resources.Limits, container.Resources.Requests} {
		for name := range list {
			ofQuota[string(name)], _ = value(name)
		}
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		needs[string(name)], _ = value(name)
	}
	for _, v := range vendors {
		if a.servedByClaim(pod, container.Name, v, value) {
			ofQuota[string(v.count)], ofQuota[string(v.memory)], ofQuota[string(v.cores)] = 0, 0, 0
			continue
		}
		count, _ := value(v.count)
		if needs[string(v.count)] = count; count == 0 {
			continue
		}
		// A vendor's plain device plugin registers nothing, and hands out whole cards.
		if !a.namesCards || !n.registered[v.register] {
			if memory, _ := value(v.memory); memory > 0 && a.namesCards {
				a.report("pod %s asks for a share on a node that has only whole cards", pod.Name)
			}
			ofQuota.addCards(n.labels[v.product], 1000*count)
			continue
		}
		ofQuota[string(v.memory)], ofQuota[string(v.cores)] = 0, 0
		var entries []string
		if rows := strings.Split(pod.Annotations[v.allocated], ";"); row < len(rows) {
			entries = strings.FieldsFunc(rows[row], func(r rune) bool { return r == ':' })
		}
		if int64(len(entries)) != count {
			a.report("pod %s asks for %d cards and has %d", pod.Name, count, len(entries))
		}
		for _, entry := range entries {
			fields := append(strings.Split(entry, ","), "", "", "")
			c, known := n.cards[fields[0]]
			if !known || !c.Health || needs["slots of card "+c.ID] > 0 || !matches(pod.Annotations[v.models], c.Type) {
				a.report("pod %s has card %q, which is unknown, unhealthy, repeated or of the wrong model", pod.Name, fields[0])
				continue
			}
			memory, cores := expected(v, c, value)
			if a.adopting {
				// What cannot be read is taken for nothing.
				memory, _ = strconv.ParseInt(fields[2], 10, 64)
				cores, _ = strconv.ParseInt(fields[3], 10, 64)
			} else if fields[2] != strconv.FormatInt(memory, 10) || fields[3] != strconv.FormatInt(cores, 10) {
				a.report("pod %s asks for %d MiB and %d cores, and has %q", pod.Name, memory, cores, entry)
			}
			needs["slots of card "+c.ID], needs["memory of card "+c.ID], needs["cores of card "+c.ID] = 1, memory, cores
			allCores := int64(100)
			if v.computeUnits {
				allCores = max(1, c.Devcore)
			}
			// Rounded down, so that no way of rounding is taken for an excess.
			ofQuota.addCards(c.Type, max(1000*memory/max(1, c.Devmem), 1000*cores/allCores))
			ofQuota[string(v.memory)] += memory
			ofQuota[string(v.cores)] += 100 * cores / allCores
		}
	}
	return needs, ofQuota
}

// expected is what a container must get of a card, under the default device configuration.
func expected(v vendor, c card, value func(corev1.ResourceName) (int64, bool)) (memory, cores int64) {
	memory, _ = value(v.memory)
	cores, stated := value(v.cores)
	nvidia, percent := v.count == "nvidia.com/gpu", int64(0)
	if nvidia {
		percent, _ = value("nvidia.com/gpumem-percentage")
	}
	if cores = min(cores, 100); !stated && (memory == 0 && percent%100 == 0 || !nvidia) {
		cores = 100
	}
	if memory == 0 {
		memory = c.Devmem * cmp.Or(percent, 100) / 100
	}
	if v.computeUnits {
		cores = max(1, c.Devcore*cores/100)
	}
	return memory, cores
}

func matches(models, cardType string) bool {
	return slices.ContainsFunc(strings.Split(models, ","), func(model string) bool {
		return strings.Contains(strings.ToLower(cardType), strings.ToLower(strings.TrimSpace(model)))
	})
}

func scale(name corev1.ResourceName) resource.Scale {
	if name == corev1.ResourceCPU {
		return resource.Milli
	}
	return 0
}
