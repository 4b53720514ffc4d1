package main

import (
	"slices"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

// A quota is one that the host sent, or the top of a tree, which has no name. Its strings are copies: the host's
// point into a whole message, which would stay in memory with them.
type quota struct {
	name   string
	parent *quota
	// shares are in the order of their resources. A parent has a share for each of its children's.
	shares []*share

	isTop, unshared, isDefault, keepsMin, guarantees bool
	// removed lasts until the end of an update, which may bring the quota back above its old children.
	removed bool

	everReported, reportedOver bool
}

type amount struct {
	resource string
	value    int64
}

// A grant is what a root quota gives its tree.
type grant struct {
	top             *quota
	total           []amount
	outsideCapacity bool
}

func copyAmounts(list []*sdk.Amount) []amount {
	amounts := make([]amount, len(list))
	for i, a := range list {
		amounts[i] = amount{strings.Clone(a.Resource), max(a.Value, 0)}
	}
	return amounts
}

func (q *quota) search(resource string) (position int, found bool) {
	// With few resources, equality is cheaper than order: most names differ in length.
	const few = 12
	if len(q.shares) <= few {
		for i, s := range q.shares {
			if s.resource == resource {
				return i, true
			}
		}
	}
	return slices.BinarySearchFunc(q.shares, resource, func(s *share, resource string) int { return strings.Compare(s.resource, resource) })
}

// share returns the quota's share of a resource, which it makes if there is none.
func (q *quota) share(resource string) *share {
	i, found := q.search(resource)
	if !found {
		s := &share{resource: strings.Clone(resource), quota: q, limits: limits{max: unlimited}}
		q.shares = slices.Insert(q.shares, i, s)
		if q.parent != nil {
			s.attach()
		}
	}
	return q.shares[i]
}

// charged returns the share that an amount counts against, or nil if it counts for nothing.
func (q *quota) charged(a *sdk.Amount) *share {
	if i, found := q.search(a.Resource); found && a.Value > 0 && q.shares[i].counted() {
		return q.shares[i]
	}
	return nil
}

func (q *quota) attach(parent *quota) {
	q.parent = parent
	for _, s := range q.shares {
		s.attach()
	}
}

func (q *quota) detach() {
	for _, s := range q.shares {
		s.detach()
	}
	q.parent = nil
}

// set applies settings to a detached quota.
func (q *quota) set(settings *sdk.Quota, guaranteeUsage bool) {
	q.removed, q.unshared, q.isDefault = false, settings.Unshared, settings.IsDefault
	q.guarantees = guaranteeUsage && !q.unshared
	q.keepsMin = q.guarantees || settings.KeepsMin && !q.unshared
	for _, s := range q.shares {
		s.limits, s.allocated, s.total[guaranteed] = limits{max: unlimited}, 0, 0
	}
	for _, a := range settings.Max {
		s := q.share(a.Resource)
		s.max, s.hasMax = max(a.Value, 0), true
	}
	for _, a := range settings.Min {
		s := q.share(a.Resource)
		s.min, s.hasMin = max(a.Value, 0), true
	}
	for _, a := range settings.Weight {
		q.share(a.Resource).weight = max(a.Value, 0)
	}
	for _, s := range q.shares {
		s.refresh()
	}
}

func (q *quota) use(u *sdk.Usage) {
	for _, a := range u.Request {
		q.share(a.Resource).incoming.request = max(a.Value, 0)
	}
	for _, a := range u.Used {
		q.share(a.Resource).incoming.used = max(a.Value, 0)
	}
	for _, a := range u.NonPreemptibleRequest {
		q.share(a.Resource).incoming.nonPreemptibleRequest = max(a.Value, 0)
	}
	for _, a := range u.NonPreemptibleUsed {
		q.share(a.Resource).incoming.nonPreemptibleUsed = max(a.Value, 0)
	}
	for _, a := range u.Leaving {
		q.share(a.Resource).incoming.leaving = max(a.Value, 0)
	}
	for _, a := range u.SmallestWaiting {
		q.share(a.Resource).incoming.smallestWaiting = max(a.Value, 0)
	}
	for _, s := range q.shares {
		changed := s.counted() && s.own.differs(&s.incoming)
		s.own, s.incoming = s.incoming, usage{}
		if changed {
			s.refresh()
		}
	}
}

func (p *plugin) Update(changes *sdk.QuotaChanges) {
	p.unreported = true
	offersChanged := changes.Capacity != nil
	if offersChanged {
		p.capacity = copyAmounts(changes.Capacity.Total)
	}
	if len(changes.Removed)+len(changes.Quotas) > 0 {
		offersChanged = offersChanged || len(p.grants) > 0
		p.rearrange(changes.Removed, changes.Quotas)
		offersChanged = offersChanged || len(p.grants) > 0
	}
	if offersChanged {
		p.offer()
	}
	for _, u := range changes.Usage {
		if q := p.quotas[u.Quota]; q != nil {
			q.use(u)
		}
	}
}

// rearrange detaches all that changes before it attaches any, or two moves could form a cycle in between.
func (p *plugin) rearrange(removed []string, changed []*sdk.Quota) {
	for _, name := range removed {
		if q := p.quotas[name]; q != nil {
			q.detach()
			q.use(&sdk.Usage{})
			q.removed, q.everReported = true, false
			delete(p.grants, name)
		}
	}
	for _, settings := range changed {
		q := p.quotas[settings.Name]
		if q == nil {
			q = &quota{name: strings.Clone(settings.Name)}
			p.quotas[q.name] = q
		}
		q.detach()
	}
	for _, settings := range changed {
		q, parent := p.quotas[settings.Name], p.quotas[settings.Parent]
		if parent == nil {
			parent = p.top(settings.Tree)
		}
		q.detach() // It may be named twice.
		q.set(settings, p.config.GuaranteeUsage)
		q.attach(parent)
		delete(p.grants, q.name)
		if settings.IsTreeRoot && settings.Tree != "" {
			p.grants[q.name] = grant{p.top(settings.Tree), copyAmounts(settings.TreeTotal), settings.OutsideCapacity}
		}
	}
	for _, name := range removed {
		if q := p.quotas[name]; q != nil && q.removed {
			delete(p.quotas, name)
		}
	}
}

func (p *plugin) top(tree string) *quota {
	top := p.tops[tree]
	if top == nil {
		top = &quota{isTop: true}
		p.tops[strings.Clone(tree)] = top
	}
	return top
}

// offer works out what each tree has to divide.
func (p *plugin) offer() {
	for _, top := range p.tops {
		for _, s := range top.shares {
			s.offered, s.isOffered = 0, false
		}
	}
	cluster := p.top("")
	for _, a := range p.capacity {
		s := cluster.share(a.resource)
		s.offered, s.isOffered = a.value, true
	}
	for _, g := range p.grants {
		for _, a := range g.total {
			s := g.top.share(a.resource)
			s.offered, s.isOffered = plus(s.offered, a.value), true
			if !g.outsideCapacity {
				s = cluster.share(a.resource)
				s.offered = minus(s.offered, a.value)
			}
		}
	}
}
