package abi

// Objection completes "a card which ..." with why it cannot take the request, or returns "". Naming such a card
// is a fault.
func (x *Request) Objection(card *Card) string {
	switch {
	case card.Vendor != x.Vendor:
		return "is another vendor's"
	case card.Unavailable != "":
		return "is unhealthy, cordoned or in MIG mode"
	case !x.AllowsVariant(card):
		return "does not match its claim, or is served in another way"
	case x.Splits(card):
		return "cannot be shared"
	case x.SharesSeveral(card):
		return "cannot be shared by a container with several cards"
	case x.TooSmallFor(card):
		return "has no share with so few cores"
	case card.UsedSlots >= card.Slots:
		return "has no free slot"
	case card.UsedMemoryMib+x.MemoryOn(card) > card.MemoryMib:
		return "has too little memory free"
	case card.UsedCores+x.CoresOn(card) > card.Cores, card.Cores > 0 && card.UsedCores >= card.Cores:
		return "has too few cores free"
	case card.UsedSlots > 0 && x.ExclusiveOn(card):
		return "already has a tenant"
	case !x.AllowsModel(card.Model) || !x.AllowsMode(card.Mode) || !x.AllowsID(card.Id):
		return "the pod's annotations rule out"
	}
	return ""
}

func (x *Request) grantOn(card *Card) *Grant {
	for _, grant := range x.Grants {
		if grant.Variant == card.Variant {
			return grant
		}
	}
	return nil
}

// AllowsVariant applies the request's grants and claimed.
func (x *Request) AllowsVariant(card *Card) bool {
	return card.Variant == 0 && !x.Claimed || x.grantOn(card) != nil
}

// Splits reports whether the request is for a share of a card that is whole_only. A grant never is.
func (x *Request) Splits(card *Card) bool { return card.WholeOnly && card.Variant == 0 && !x.Whole() }

// SharesSeveral reports whether the request is for shares of several cards, although this one is share_alone.
func (x *Request) SharesSeveral(card *Card) bool {
	return card.ShareAlone && x.Count > 1 && x.isShareOf(card)
}

// TooSmallFor reports whether the request is for a share with less than the card's min_cores.
func (x *Request) TooSmallFor(card *Card) bool {
	return card.MinCores > 0 && x.CoresOn(card) < card.MinCores && x.isShareOf(card)
}

func (x *Request) isShareOf(card *Card) bool {
	if grant := x.grantOn(card); grant != nil {
		return grant.MemoryMib < card.MemoryMib || grant.Cores != 0 && grant.Cores != card.Cores
	}
	return x.MemoryOn(card) < card.MemoryMib || x.CorePercent%100 != 0
}

// With returns a copy of the card that also holds the request.
func (x *Card) With(request *Request) *Card {
	card := *x
	card.UsedSlots++
	card.UsedMemoryMib += request.MemoryOn(x)
	card.UsedCores += request.CoresOn(x)
	return &card
}
