// Package ledger keeps the truth about who holds what: every node's cards, and every pod that is bound or
// about to be. It holds nothing that cannot be rebuilt from the API, and it verifies every plugin's choice.
package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/compact"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// Options configures a Ledger. The functions are called with no lock held, after the change has been applied.
type Options struct {
	Vendors hami.Vendors
	// Selector picks the nodes whose cards Inlay hands out. Nil picks all.
	Selector labels.Selector
	// Serves reports whether this scheduler places the pod.
	Serves func(*corev1.Pod) bool
	// Claims, unless nil, completes what Describe has read of a pod.
	Claims func(*Pod) error
	// Matters reports whether a plugin can tell two versions of a node apart by their labels or annotations.
	Matters func(old, updated *corev1.Node) bool
	// NodeFreed is called when a node may take a pod that it would not have taken before.
	NodeFreed func(node string)
	// QuotaFreed is called when a pod of the namespace gives cards back.
	QuotaFreed func(namespace string)
	// NodeProblem and PodProblem report annotations that cannot be read.
	NodeProblem func(node *corev1.Node, message string)
	PodProblem  func(pod *corev1.Pod, message string)
}

// A Ledger is safe for concurrent use, but only one goroutine may feed it nodes.
type Ledger struct {
	options Options

	mu                        sync.Mutex
	nodes                     map[string]*nodeEntry
	pods                      map[types.UID]*podEntry
	holders                   map[types.NamespacedName][]types.UID
	changed                   map[string]struct{}
	priorities                map[int32]int
	charges                   map[string]map[Scope]*Charge
	smallestCard, largestCard int64
	amounts                   compact.Table[map[string]Amount]
	feeds                     []*Feed
	lastID                    uint64
	capacity                  int64
}

// A nodeEntry has no object while pods name a node that is unknown.
type nodeEntry struct {
	object   *corev1.Node
	hardware *hardware
	devices  []Device
	// read is set while hardware is that of object and devices.
	read     bool
	pods     []*Pod
	snapshot *Node
}

type podEntry struct {
	*PlacedPod
	// reserved is set until the API shows the pod as bound.
	reserved bool
}

// New returns an empty ledger.
func New(options Options) *Ledger {
	return &Ledger{
		options: options, nodes: map[string]*nodeEntry{}, pods: map[types.UID]*podEntry{}, holders: map[types.NamespacedName][]types.UID{},
		changed: map[string]struct{}{}, priorities: map[int32]int{}, charges: map[string]map[Scope]*Charge{},
		amounts: compact.NewTable[map[string]Amount](),
	}
}

// VendorsOn returns the vendors whose cards Inlay hands out on a node.
func (l *Ledger) VendorsOn(node *corev1.Node) hami.Vendors {
	if l.options.Selector != nil && !l.options.Selector.Matches(labels.Set(node.Labels)) {
		return nil
	}
	return l.options.Vendors
}

// SetNode records a new or changed node.
func (l *Ledger) SetNode(node *corev1.Node) {
	var old nodeEntry
	l.mu.Lock()
	if entry := l.nodes[node.Name]; entry != nil {
		old = *entry
	}
	l.mu.Unlock()

	hardware := old.hardware
	if !old.read || !slices.Equal(l.hardwareInputs(node), l.hardwareInputs(old.object)) {
		hardware = readHardware(l.options.Vendors, node, l.VendorsOn(node) != nil, old.devices)
	}
	freed := hardware != old.hardware || l.options.Matters(old.object, node) ||
		!apiequality.Semantic.DeepEqual(old.object.Status.Allocatable, node.Status.Allocatable)
	if !freed && maps.Equal(old.object.Labels, node.Labels) && maps.Equal(old.object.Annotations, node.Annotations) &&
		apiequality.Semantic.DeepEqual(old.object.Spec.Taints, node.Spec.Taints) {
		return
	}

	l.mu.Lock()
	entry := l.touch(node.Name)
	entry.object, entry.hardware, entry.read = node, hardware, true
	if hardware != old.hardware {
		l.capacity += hardware.capacity() - old.hardware.capacity()
		l.recharge(entry)
		for _, card := range hardware.cards {
			l.smallestCard, l.largestCard = min(cmp.Or(l.smallestCard, card.MemoryMib), card.MemoryMib), max(l.largestCard, card.MemoryMib)
		}
	}
	l.mu.Unlock()

	for _, problem := range hardware.problems {
		if old.hardware == nil || !slices.Contains(old.hardware.problems, problem) {
			l.options.NodeProblem(node, problem)
		}
	}
	if freed {
		l.options.NodeFreed(node.Name)
	}
}

// RemoveNode forgets a node. Its pods stay until they are removed themselves.
func (l *Ledger) RemoveNode(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.touch(name)
	l.capacity -= entry.hardware.capacity()
	*entry = nodeEntry{pods: entry.pods, devices: entry.devices}
	l.prune(name)
}

// touch returns a node's entry for changing.
func (l *Ledger) touch(name string) *nodeEntry {
	entry := l.nodes[name]
	if entry == nil {
		entry = &nodeEntry{}
		l.nodes[name] = entry
	}
	entry.snapshot = nil
	l.changed[name] = struct{}{}
	return entry
}

func (l *Ledger) prune(name string) {
	if entry := l.nodes[name]; entry.object == nil && len(entry.pods)+len(entry.devices) == 0 {
		delete(l.nodes, name)
	}
}

// Describe reads what a pod wants and what its claims hold. With an error the result is still the best reading.
func (l *Ledger) Describe(object *corev1.Pod) (*Pod, error) {
	pod, err := Describe(l.options.Vendors, object)
	if l.options.Claims != nil {
		err = cmp.Or(err, l.options.Claims(pod))
	}
	return pod, err
}

// SetPod records a pod as the API shows it, and returns it if it holds anything. Where no admission policy guards the
// annotations, a pod's owner can write them. So they count only on a bound pod, and only as they were first seen.
func (l *Ledger) SetPod(object *corev1.Pod) *Pod {
	node := object.Spec.NodeName
	if node == "" {
		return nil
	}
	if phase := object.Status.Phase; phase == corev1.PodSucceeded || phase == corev1.PodFailed {
		l.RemovePod(object.UID)
		return nil
	}
	pod, _ := l.Describe(object) // A placed pod holds its cards even if its request is malformed.
	var err error
	pod.Allocation, err = hami.ReadAllocation(object, pod.Requests)
	pod.served = l.options.Serves(object)

	l.mu.Lock()
	old := l.pods[object.UID]
	if old != nil && !old.reserved && len(old.Pod.annotated()) == len(pod.Allocation) {
		pod.Allocation, err = old.Pod.annotated(), nil
	}
	if old != nil && old.Node == node && old.Pod.holdsSame(pod) {
		old.reserved = false
		old.Pod.object.Store(object)
		l.mu.Unlock()
		return pod
	}
	l.remove(old)
	l.add(&podEntry{}, pod, node)
	l.mu.Unlock()

	if err != nil {
		l.options.PodProblem(object, err.Error()+"; the pod is taken to hold whole cards")
	}
	l.announce(old)
	return pod
}

// RemovePod frees what a pod holds.
func (l *Ledger) RemovePod(uid types.UID) { l.announce(l.release(uid, false)) }

// Unreserve undoes Reserve, unless the pod has been seen bound since.
func (l *Ledger) Unreserve(uid types.UID) { l.announce(l.release(uid, true)) }

// Withdraw is Unreserve for a pod that nobody can have waited for.
func (l *Ledger) Withdraw(uid types.UID) { l.release(uid, true) }

func (l *Ledger) release(uid types.UID, onlyReserved bool) *podEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.pods[uid]
	if entry != nil && onlyReserved && !entry.reserved {
		entry = nil
	}
	l.remove(entry)
	return entry
}

func (l *Ledger) announce(removed *podEntry) {
	if removed == nil {
		return
	}
	l.options.NodeFreed(removed.Node)
	if removed.Pod.HasCards() {
		l.options.QuotaFreed(removed.Pod.Object().Namespace)
	}
}

// Reserve gives a pod the cards that were chosen on a snapshot of a node. They are verified again, because the
// node may have changed since.
func (l *Ledger) Reserve(pod *Pod, chosenOn *Node, positions []uint32) (*Pod, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	name := chosenOn.Object.Name
	node := l.snapshot(name)
	switch {
	case l.pods[pod.Object().UID] != nil:
		return nil, errors.New("the pod has been placed already")
	case node == nil || node.hardware != chosenOn.hardware:
		return nil, fmt.Errorf("the cards of node %s changed during scheduling", name)
	}
	allocation, err := node.Allocate(pod, positions)
	if err != nil {
		return nil, fmt.Errorf("node %s changed during scheduling: %w", name, err)
	}
	held := pod.PlacedPod(allocation)
	l.add(&podEntry{reserved: true}, held, name)
	return held, nil
}

func (l *Ledger) add(entry *podEntry, pod *Pod, name string) {
	l.pods[pod.Object().UID] = entry
	node := l.touch(name)
	node.pods = append(slices.Clip(node.pods), pod)
	l.priorities[pod.Priority]++
	l.noteHolder(pod, true)
	l.hold(entry, pod, name)
}

func (l *Ledger) remove(entry *podEntry) {
	if entry == nil {
		return
	}
	delete(l.pods, entry.Pod.Object().UID)
	l.noteHolder(entry.Pod, false)
	node := l.touch(entry.Node)
	node.pods = slices.DeleteFunc(slices.Clone(node.pods), func(p *Pod) bool { return p == entry.Pod })
	l.prune(entry.Node)
	if l.priorities[entry.Pod.Priority]--; l.priorities[entry.Pod.Priority] == 0 {
		delete(l.priorities, entry.Pod.Priority)
	}
	l.unhold(entry.PlacedPod)
}

func (l *Ledger) snapshot(name string) *Node {
	entry := l.nodes[name]
	if entry == nil || entry.object == nil {
		return nil
	}
	if entry.snapshot == nil {
		entry.snapshot = newNode(entry.object, entry.hardware, entry.pods)
	}
	return entry.snapshot
}

// Node returns a node as it is now, or nil. The pointer stays the same until the node changes.
func (l *Ledger) Node(name string) *Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.snapshot(name)
}

// Nodes returns every node, in no order.
func (l *Ledger) Nodes() []*Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	nodes := make([]*Node, 0, len(l.nodes))
	for name := range l.nodes {
		if node := l.snapshot(name); node != nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// Changes returns the nodes that changed since the last call, by name; a removed one is nil.
func (l *Ledger) Changes() map[string]*Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.changed) == 0 {
		return nil
	}
	changes := make(map[string]*Node, len(l.changed))
	for name := range l.changed {
		changes[name] = l.snapshot(name)
	}
	// A new map, because iterating over a cleared one costs as much as when it was largest.
	l.changed = map[string]struct{}{}
	return changes
}

// HasPodBelow reports whether any placed pod has a lower priority.
func (l *Ledger) HasPodBelow(priority int32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for other := range l.priorities {
		if other < priority {
			return true
		}
	}
	return false
}
