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
	keys   modelKeys
	// reaches is by where a pod may go and its shape. forgetful is set if a waiting pod's may have been dropped.
	reaches   map[[2]string]reach
	forgetful bool
	// reclassified is set when prices have changed, until the waiting pods have been priced again.
	reclassified bool
}

// mostShapes bounds what is remembered by a pod's shape.
const mostShapes = 4096

func (f *fleet) reclassify() {
	f.reclassified, f.forgetful = true, false
	clear(f.prices)
	clear(f.reaches)
}

// models returns those of all cards, in order.
func (f *fleet) models() (models []string) {
	for _, c := range f.classes {
		for _, card := range c.kinds {
			models = append(models, card.Model)
		}
		models = append(models, c.withheld...)
	}
	slices.Sort(models)
	return slices.Compact(models)
}

type offer struct {
	amounts amounts
	class   *class
}

// A class is the nodes with the same kinds of card. What a share counts for depends on those.
type class struct {
	key   string
	kinds []*abi.Card
	// withheld has the models of the cards that are not Inlay's to give out. They count too.
	withheld []string
	nodes    int
}

// A price is what a pod's cards would cost on some classes.
type price struct {
	cost    ledger.Cost
	classes []*class
}

func newFleet() fleet {
	return fleet{nodes: map[string]offer{}, classes: map[string]*class{}, prices: map[string][]price{}, reaches: map[[2]string]reach{}}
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
		now = offer{m.offered(node), f.join(node.Cards, node.AllCards()[len(node.Cards):])}
		f.nodes[name] = now
		for _, pod := range node.Pods {
			if e := m.pods[pod.Object().UID]; e != nil {
				m.follow(e)
			}
		}
	}
	f.leave(old.class)
	m.followReaches(name, node, old.class, now.class)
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
	cards, counts := ledger.Cost{Amounts: map[string]ledger.Amount{}}, map[string]int64{}
	for _, card := range node.AllCards() {
		if !ledger.Broken(card) {
			sum := cards.Amounts[card.Vendor]
			sum.MemoryMiB += card.MemoryMib
			sum.CorePercent += 100 * int64(card.Cores) / int64(max(card.FullCores, 1))
			if card.Variant != 0 {
				sum.Cards += int64(card.Slots)
			}
			cards.Amounts[card.Vendor] = sum
			cards.AddCards(card.Model, ledger.WholeCard)
			counts[card.Vendor]++
		}
	}
	for word, sum := range cards.Amounts {
		maps.Copy(u, m.options.Vendors.Find(word).KoordinatorOffer(counts[word], sum.MemoryMiB))
	}
	return m.share(m.withCards(u, cards))
}

// withCards puts what cards really come to in place of the amounts that only stand for it.
func (m *Manager) withCards(u units, cost ledger.Cost) amounts {
	u[elasticquota.GPUMilli] = cost.Milli
	m.fleet.keys.charge(u, cost)
	for word, amount := range cost.Amounts {
		vendor := m.options.Vendors.Find(word)
		u[vendor.Memory], u[vendor.Cores] = (amount.MemoryMiB+vendor.MemoryFactor-1)/vendor.MemoryFactor, amount.CorePercent
		u[vendor.Count] = plus(u[vendor.Count], amount.Cards)
		delete(u, "")
	}
	return u.positive()
}

func (f *fleet) join(cards, withheld []*abi.Card) *class {
	kinds := map[string]*abi.Card{}
	for i, card := range cards {
		if i > 0 && sameKind(card, cards[i-1]) {
			continue
		}
		kinds[fmt.Sprintf("%q %q %d %d %d %t %d;", card.Vendor, card.Model, card.MemoryMib, card.Cores, card.FullCores, card.WholeOnly, card.Variant)] = card
	}
	names := slices.Sorted(maps.Keys(kinds))
	var others []string
	for _, card := range withheld {
		if !slices.Contains(others, card.Model) {
			others = append(others, card.Model)
		}
	}
	key := fmt.Sprintf("%s%q", strings.Join(names, ""), others)
	c := f.classes[key]
	if c == nil {
		c = &class{key: key, withheld: others}
		for _, name := range names {
			c.kinds = append(c.kinds, kinds[name])
		}
		f.classes[key] = c
		f.reclassify()
	}
	c.nodes++
	return c
}

func sameKind(a, b *abi.Card) bool {
	return a.Vendor == b.Vendor && a.Model == b.Model && a.MemoryMib == b.MemoryMib && a.Cores == b.Cores &&
		a.FullCores == b.FullCores && a.WholeOnly == b.WholeOnly && a.Variant == b.Variant
}

func (f *fleet) leave(c *class) {
	if c == nil {
		return
	}
	if c.nodes--; c.nodes == 0 {
		delete(f.classes, c.key)
		f.reclassify()
	}
}

// quote returns the different costs that a pod could come to, cheapest first. There is always one.
func (f *fleet) quote(pod *ledger.Pod) []price {
	key := pod.RequestsKey()
	prices := f.prices[key]
	if prices != nil {
		return prices
	}
	for _, name := range slices.Sorted(maps.Keys(f.classes)) {
		c := f.classes[name]
		for _, cost := range f.estimates(pod, c) {
			if i := slices.IndexFunc(prices, func(p price) bool { return reflect.DeepEqual(p.cost, cost) }); i >= 0 {
				prices[i].classes = append(prices[i].classes, c)
			} else {
				prices = append(prices, price{cost, []*class{c}})
			}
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
	f.prices[key] = prices
	return prices
}

// estimates returns what a pod costs on a class, for each kind of card there that could hold all of it.
func (f *fleet) estimates(pod *ledger.Pod, c *class) (costs []ledger.Cost) {
	add := func(kinds []*abi.Card) {
		if cost, fits := pod.Estimate(kinds); fits {
			// Models that no quota names make no other price.
			cost.Models = slices.DeleteFunc(cost.Models, func(part ledger.ModelCost) bool { return f.keys.byModel[part.Model] == nil })
			costs = append(costs, cost)
		}
	}
	byKind := map[string][]*abi.Card{}
	for _, card := range c.kinds {
		kind := f.keys.kind(ledger.ModelCost{Model: card.Model})
		byKind[kind] = append(byKind[kind], card)
	}
	if len(byKind) > 1 && len(pod.Requests) > 0 {
		for _, kind := range slices.Sorted(maps.Keys(byKind)) {
			add(byKind[kind])
		}
	}
	if costs == nil {
		add(c.kinds)
	}
	return costs
}

func (p price) memory() (mib int64) {
	for _, amount := range p.cost.Amounts {
		mib += amount.MemoryMiB
	}
	return mib
}
