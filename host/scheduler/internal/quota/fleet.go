package quota

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// reservationKey sets part of a node aside for what runs outside Kubernetes.
const reservationKey = "node.koordinator.sh/reservation"

// A fleet is what the nodes offer.
type fleet struct {
	nodes    map[string]offer
	capacity sums
	classes  map[string]*class
	// prices holds the result of quote by a pod's requests.
	prices map[string][]price
	// reclassified is set when a class has come or gone, until the waiting pods have been priced again.
	reclassified bool
}

type offer struct {
	amounts amounts
	class   *class
}

// A class is the nodes with the same kinds of card. What a share counts for depends on those.
type class struct {
	key   string
	kinds []*abi.Card
	nodes int
}

// A price is what a pod's cards would cost on some classes.
type price struct {
	cost    ledger.Cost
	classes []*class
}

func newFleet() fleet {
	return fleet{nodes: map[string]offer{}, classes: map[string]*class{}, prices: map[string][]price{}}
}

// SetNode follows the ledger's record of a node, or its lack of one.
func (m *Manager) SetNode(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open.Load() {
		m.setNode(name, m.options.Ledger.Node(name))
	}
}

func (m *Manager) setNode(name string, node *ledger.Node) {
	f, old, now := &m.fleet, m.fleet.nodes[name], offer{}
	delete(f.nodes, name)
	if node != nil {
		now = offer{m.offered(node), f.join(node.Cards)}
		f.nodes[name] = now
		for _, pod := range node.Pods {
			if e := m.pods[pod.Object.UID]; e != nil {
				m.follow(e)
			}
		}
	}
	f.leave(old.class)
	if !equal(old.amounts, now.amounts) {
		f.capacity.add(old.amounts, -1)
		f.capacity.add(now.amounts, +1)
		for _, feed := range m.feeds {
			feed.capacity = true
		}
		m.version++
	}
}

// offered counts cordoned nodes and cards too, so that maintenance does not move everybody's share, and another
// scheduler's cards, whose pods count as used. A card that is broken is not counted.
func (m *Manager) offered(node *ledger.Node) amounts {
	u := unitsOf(node.Object.Status.Allocatable)
	if text := node.Object.Annotations[reservationKey]; text != "" {
		var reservation struct{ Resources corev1.ResourceList }
		_ = json.Unmarshal([]byte(text), &reservation) // A malformed one reserves nothing, as in Koordinator.
		for name, value := range unitsOf(reservation.Resources) {
			u[name] -= value
		}
	}
	cards := ledger.Cost{Amounts: map[string]ledger.Amount{}}
	for _, card := range node.AllCards() {
		if !ledger.Broken(card) {
			sum := cards.Amounts[card.Vendor]
			sum.MemoryMiB += card.MemoryMib
			sum.CorePercent += 100 * int64(card.Cores) / int64(max(card.FullCores, 1))
			cards.Amounts[card.Vendor], cards.Milli = sum, cards.Milli+ledger.WholeCard
		}
	}
	return m.withCards(u, cards)
}

// withCards puts what cards really come to in place of the amounts that only stand for it.
func (m *Manager) withCards(u units, cost ledger.Cost) amounts {
	u[elasticquota.GPUMilli] = cost.Milli
	for word, amount := range cost.Amounts {
		vendor := m.options.Vendors.Find(word)
		u[vendor.Memory], u[vendor.Cores] = (amount.MemoryMiB+vendor.MemoryFactor-1)/vendor.MemoryFactor, amount.CorePercent
		delete(u, "")
	}
	return u.positive()
}

func (f *fleet) join(cards []*abi.Card) *class {
	kinds := map[string]*abi.Card{}
	for i, card := range cards {
		if i > 0 && sameKind(card, cards[i-1]) {
			continue
		}
		kinds[fmt.Sprintf("%q %q %d %d %d %t;", card.Vendor, card.Model, card.MemoryMib, card.Cores, card.FullCores, card.WholeOnly)] = card
	}
	names := slices.Sorted(maps.Keys(kinds))
	key := strings.Join(names, "")
	c := f.classes[key]
	if c == nil {
		c = &class{key: key}
		for _, name := range names {
			c.kinds = append(c.kinds, kinds[name])
		}
		f.classes[key], f.reclassified = c, true
		clear(f.prices)
	}
	c.nodes++
	return c
}

func sameKind(a, b *abi.Card) bool {
	return a.Vendor == b.Vendor && a.Model == b.Model && a.MemoryMib == b.MemoryMib && a.Cores == b.Cores &&
		a.FullCores == b.FullCores && a.WholeOnly == b.WholeOnly
}

func (f *fleet) leave(c *class) {
	if c == nil {
		return
	}
	if c.nodes--; c.nodes == 0 {
		delete(f.classes, c.key)
		f.reclassified = true
		clear(f.prices)
	}
}

// quote returns the different costs that a pod could come to, cheapest first. There is always one.
func (f *fleet) quote(pod *ledger.Pod) []price {
	const mostShapes = 4096
	key, _ := (&abi.Pod{Requests: pod.Shape().Requests}).MarshalVT() // It has no field that can fail to encode.
	prices := f.prices[string(key)]
	if prices != nil {
		return prices
	}
	for _, name := range slices.Sorted(maps.Keys(f.classes)) {
		c := f.classes[name]
		cost, fits := pod.Estimate(c.kinds)
		if i := slices.IndexFunc(prices, func(p price) bool { return reflect.DeepEqual(p.cost, cost) }); fits && i >= 0 {
			prices[i].classes = append(prices[i].classes, c)
		} else if fits {
			prices = append(prices, price{cost, []*class{c}})
		}
	}
	slices.SortStableFunc(prices, func(a, b price) int {
		return cmp.Or(cmp.Compare(a.cost.Milli, b.cost.Milli), cmp.Compare(a.memory(), b.memory()))
	})
	if prices == nil {
		// An autoscaler may yet add a node for it, which is of no use if its quota is full.
		prices = []price{{cost: pod.LeastCost()}}
	}
	if len(f.prices) == mostShapes {
		clear(f.prices)
	}
	f.prices[string(key)] = prices
	return prices
}

func (p price) memory() (mib int64) {
	for _, amount := range p.cost.Amounts {
		mib += amount.MemoryMiB
	}
	return mib
}
