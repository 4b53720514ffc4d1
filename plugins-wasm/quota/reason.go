package main

import (
	"slices"
	"strconv"
	"strings"
)

const usualReasonBytes = 512

// explainRuntime words a refusal by the runtime of q or of the ancestor that asks have climbed to.
func (p *plugin) explainRuntime(q *quota, asks, exceeded []ask) string {
	refuser := exceeded[0].share.quota
	text := append(make([]byte, 0, usualReasonBytes), "Insufficient quotas, "...)
	if refuser == q {
		text = append(append(text, "quotaName: "...), q.name...)
	} else {
		path := q.name
		for q != refuser {
			q = q.parent
			path = q.name + " " + path
		}
		text = append(text, "quotaNameTopo: ["+path+"]"...)
	}
	text = appendList(text, ", runtime: ", refuser, func(s *share) (int64, bool) {
		if !s.hasMax || !p.config.EnableRuntimeQuota {
			return s.max, s.hasMax
		}
		return p.runtime(s), true
	})
	text = appendList(text, ", used: ", refuser, func(s *share) (int64, bool) { return s.total[used], s.total[used] > 0 })
	text = appendRequest(text, refuser, asks, exceeded)
	for _, a := range exceeded {
		text = p.appendScaling(text, a)
	}
	return string(text)
}

// explainMin words the refusal of a non-preemptible pod.
func explainMin(q *quota, asks, exceeded []ask) string {
	text := append(make([]byte, 0, usualReasonBytes), "Insufficient non-preemptible quotas, quotaName: "+q.name...)
	text = appendList(text, ", min: ", q, func(s *share) (int64, bool) { return s.min, s.hasMin })
	text = appendList(text, ", nonPreemptibleUsed: ", q, func(s *share) (int64, bool) {
		return s.total[nonPreemptibleUsed], s.total[nonPreemptibleUsed] > 0
	})
	return string(appendRequest(text, q, asks, exceeded))
}

// appendScaling names the lowest min on a share's path that would have covered the ask had it not been scaled down,
// and each scaled one above it.
func (p *plugin) appendScaling(text []byte, a ask) []byte {
	matters := false
	for s := a.share; s.parent != nil && a.need() <= a.share.max; s = s.parent {
		p.stakeOut(s.parent)
		need := ask{s, a.value}.need()
		if matters = matters || s.stake.scaledMin < need && need <= s.min; !matters || s.stake.scaledMin == s.min {
			continue
		}
		owner := s.parent.quota.name
		if s.parent.quota.isTop {
			owner = "the cluster"
		}
		text = append(text, "; the "+s.resource+" min of "+s.quota.name+" was scaled down from "...)
		text = appendQuantity(text, s.resource, s.min)
		text = appendQuantity(append(text, " to "...), s.resource, s.stake.scaledMin)
		text = appendQuantity(append(text, ", since "+owner+" has "...), s.resource, s.parent.division.scaledTo)
		text = appendQuantity(append(text, " for mins that add up to "...), s.resource, s.parent.division.mins.clamped())
	}
	return text
}

func appendRequest(text []byte, q *quota, asks, exceeded []ask) []byte {
	text = appendList(text, ", pod's request: ", q, func(s *share) (int64, bool) { return asked(asks, s) })
	text = append(text, ", exceedDimensions: ["...)
	for _, s := range q.shares {
		if _, listed := asked(exceeded, s); listed {
			text = append(append(text, s.resource...), ' ')
		}
	}
	return append(text[:len(text)-1], ']')
}

func asked(asks []ask, s *share) (value int64, listed bool) {
	if i := slices.IndexFunc(asks, func(a ask) bool { return a.share == s }); i >= 0 {
		return asks[i].value, true
	}
	return 0, false
}

func appendList(text []byte, label string, q *quota, figure func(*share) (value int64, listed bool)) []byte {
	text = append(text, label...)
	start := len(text)
	for _, s := range q.shares {
		if value, listed := figure(s); listed {
			text = append(append(text, s.resource...), ':')
			text = append(appendQuantity(text, s.resource, value), ',')
		}
	}
	if len(text) == start {
		return append(text, "<empty>"...)
	}
	return text[:len(text)-1]
}

var (
	decimalSuffixes = []string{"m", "", "k", "M", "G", "T", "P", "E"}
	binarySuffixes  = []string{"", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"}
)

// appendQuantity writes an amount as Kubernetes would.
func appendQuantity(text []byte, resource string, value int64) []byte {
	base, suffixes := int64(1000), decimalSuffixes[1:]
	switch {
	case value == 0:
		return append(text, '0')
	case resource == "cpu":
		suffixes = decimalSuffixes
	case inBytes(resource) && value >= 1024:
		base, suffixes = 1024, binarySuffixes
	}
	for value%base == 0 {
		value, suffixes = value/base, suffixes[1:]
	}
	return append(strconv.AppendInt(text, value, 10), suffixes[0]...)
}

func inBytes(resource string) bool {
	return resource == "memory" || resource == "ephemeral-storage" || strings.HasPrefix(resource, "hugepages-") ||
		strings.HasPrefix(resource, "kubernetes.io/") && strings.HasSuffix(resource, "-memory")
}
