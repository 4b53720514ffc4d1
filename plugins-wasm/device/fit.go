package main

import (
	"slices"
	"strconv"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A refusal is why a card does not take a request.
type refusal uint8

const (
	accepted refusal = iota
	otherVendor
	notShareable
	sharesSeveral
	shareTooSmall
	typeMismatch
	claimMismatch
	idMismatch
	noSlot
	exclusiveConflict
	overQuota
	noMemory
	noCores
	coresExhausted
	numaMismatch
	tooFewFound
	refusals
)

// HAMi's names, which users' alerts and habits rely on.
var refusalNames = [refusals]string{
	notShareable:      "CardNotShareable",
	sharesSeveral:     "CardShareNeedsSingleCard",
	shareTooSmall:     "CardShareTooFewCores",
	typeMismatch:      "CardTypeMismatch",
	claimMismatch:     "CardClaimMismatch",
	idMismatch:        "CardUuidMismatch",
	noSlot:            "CardTimeSlicingExhausted",
	exclusiveConflict: "ExclusiveDeviceAllocateConflict",
	overQuota:         "ResourceQuotaNotFit",
	noMemory:          "CardInsufficientMemory",
	noCores:           "CardInsufficientCore",
	coresExhausted:    "CardComputeUnitsExhausted",
	numaMismatch:      "NumaNotFit",
	tooFewFound:       "AllocatedCardsInsufficientRequest",
}

// A demand is what a request comes to on one kind of card.
type demand struct {
	refusal   refusal
	exclusive bool
	memory    int64
	cores     int32
	milli     Milli
}

func demandOn(r *sdk.Request, c *sdk.Card) *demand {
	d := &demand{memory: r.MemoryOn(c), cores: r.CoresOn(c), exclusive: r.ExclusiveOn(c)}
	switch {
	case r.Vendor != c.Vendor:
		d.refusal = otherVendor
	case !r.AllowsVariant(c):
		d.refusal = claimMismatch
	case !r.AllowsModel(c.Model) || !r.AllowsMode(c.Mode):
		d.refusal = typeMismatch
	case r.Splits(c):
		d.refusal = notShareable
	case r.SharesSeveral(c):
		d.refusal = sharesSeveral
	case r.TooSmallFor(c):
		d.refusal = shareTooSmall
	}
	d.milli = max(1, fraction(d.memory, c.MemoryMib), fraction(int64(d.cores), int64(c.Cores)))
	return d
}

// fraction rounds up, and stops just past a whole card.
func fraction(part, whole int64) Milli {
	if part > whole {
		return wholeCard + 1
	}
	return Milli((part*int64(wholeCard) + whole - 1) / max(whole, 1))
}

// A need is a request with its demands, each worked out when a card of that kind is first met.
type need struct {
	*sdk.Request
	demands []*demand
	// A node's cards are nearly always of one kind.
	lastKind *kind
	last     *demand
	namesID  bool
	// budget is the pod's memory budget for the vendor, or nil.
	budget *sdk.Budget
}

func (n *need) on(k *kind) *demand {
	if k != n.lastKind {
		n.lookUp(k)
	}
	return n.last
}

func (n *need) lookUp(k *kind) {
	for k.id >= len(n.demands) {
		n.demands = append(n.demands, nil)
	}
	if n.demands[k.id] == nil {
		n.demands[k.id] = demandOn(n.Request, k.example)
	}
	n.lastKind, n.last = k, n.demands[k.id]
}

// check makes HAMi's checks in HAMi's order, for the card at position i.
func (s *search) check(n *need, i int) refusal { return s.checkCard(n, &s.cards[i], i) }

func (s *search) checkCard(n *need, c *card, i int) refusal {
	d := n.on(c.kind)
	switch {
	case d.refusal != accepted:
		return d.refusal
	case n.namesID && !n.AllowsID(s.node.Cards[i].Id):
		return idMismatch
	case c.slots <= 0:
		return noSlot
	case s.hami.mutex && c.tenants > 0:
		return exclusiveConflict
	case n.budget != nil && d.memory > n.budget.MemoryMib:
		return overQuota
	case c.memory < d.memory:
		return noMemory
	case c.cores < d.cores:
		return noCores
	case d.exclusive && c.tenants > 0:
		return exclusiveConflict
	case d.cores == 0 && c.cores <= 0 && c.kind.example.Cores != 0:
		return coresExhausted
	}
	return accepted
}

// A tally counts a node's cards by why they did not take a request.
type tally struct {
	cards  uint16
	counts [refusals]uint16
	// unavailable holds the host's reasons, one for each card that has one.
	unavailable string
}

// explain words why request n found too few cards; found is the most that could go together.
func (s *search) explain(n *need, found int) string {
	var t tally
	for i, c := range s.node.Cards {
		refusal := s.check(n, i)
		if refusal == otherVendor {
			continue
		}
		t.cards++
		if c.Unavailable != "" {
			t.unavailable += c.Unavailable + "\n"
		} else {
			t.counts[refusal]++
		}
	}
	if int32(t.cards) < n.Count {
		return "NodeInsufficientDevice"
	}
	t.counts[tooFewFound], t.counts[numaMismatch], t.counts[accepted] = uint16(found), t.counts[accepted]-uint16(found), 0

	const mostRemembered = 1024
	if s.reasons == nil || len(s.reasons) > mostRemembered {
		s.reasons = map[tally]string{}
	}
	reason, known := s.reasons[t]
	if !known {
		reason = t.String()
		s.reasons[t] = reason
	}
	return reason
}

func (t tally) String() string {
	counts := map[string]int{}
	for refusal, count := range t.counts {
		if count > 0 {
			counts[refusalNames[refusal]] = int(count)
		}
	}
	for reason := range strings.Lines(t.unavailable) {
		counts[strings.TrimSuffix(reason, "\n")]++
	}
	items := make([]string, 0, len(counts))
	for reason, count := range counts {
		items = append(items, strconv.Itoa(count)+"/"+strconv.Itoa(int(t.cards))+" "+reason)
	}
	slices.Sort(items)
	return strings.Join(items, ", ")
}
