package quota

import (
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// amounts is sorted by resource, and never changed once made.
type amounts = []*abi.Amount

// units are amounts being put together.
type units map[corev1.ResourceName]int64

func unitsOf(list corev1.ResourceList) units {
	u := make(units, len(list))
	for name, quantity := range list {
		u[name] = elasticquota.Units(name, quantity)
	}
	return u
}

func (u units) list() amounts {
	values, list := make([]abi.Amount, 0, len(u)), make(amounts, 0, len(u))
	for name, value := range u {
		values = append(values, abi.Amount{Resource: string(name), Value: value})
		list = append(list, &values[len(values)-1])
	}
	return sorted(list)
}

func (u units) positive() amounts {
	maps.DeleteFunc(u, func(_ corev1.ResourceName, value int64) bool { return value <= 0 })
	return u.list()
}

func (u units) add(list amounts) {
	for _, a := range list {
		u[corev1.ResourceName(a.Resource)] = plus(u[corev1.ResourceName(a.Resource)], a.Value)
	}
}

func plus(a, b int64) int64 { return min(a, math.MaxInt64-b) + b }

func sorted(list amounts) amounts {
	slices.SortFunc(list, func(a, b *abi.Amount) int { return strings.Compare(a.Resource, b.Resource) })
	return list
}

func equal(a, b amounts) bool {
	return slices.EqualFunc(a, b, func(x, y *abi.Amount) bool { return x.Value == y.Value && x.Resource == y.Resource })
}

// larger returns the greater of each resource.
func larger(a, b amounts) amounts {
	u := units{}
	for _, amount := range slices.Concat(a, b) {
		name := corev1.ResourceName(amount.Resource)
		u[name] = max(u[name], amount.Value)
	}
	return u.list()
}

// smaller returns the lesser of each resource that both have, and the others as they are.
func smaller(a, b amounts) amounts {
	if a == nil {
		return b
	}
	u := units{}
	for _, amount := range slices.Concat(a, b) {
		name := corev1.ResourceName(amount.Resource)
		if least, known := u[name]; !known || amount.Value < least {
			u[name] = amount.Value
		}
	}
	return u.list()
}

func valueOf(list amounts, resource string) (value int64, listed bool) {
	if i := slices.IndexFunc(list, func(a *abi.Amount) bool { return a.Resource == resource }); i >= 0 {
		return list[i].Value, true
	}
	return 0, false
}

func resourceList(list amounts) corev1.ResourceList {
	result := make(corev1.ResourceList, len(list))
	for _, a := range list {
		name := corev1.ResourceName(a.Resource)
		result[name] = elasticquota.Quantity(name, a.Value)
	}
	return result
}

// sums has 128 bits for each resource, so that taking away a pod that asked for absurd amounts restores it exactly.
type sums map[string]struct{ high, low uint64 }

func (s *sums) add(list amounts, sign int) {
	if *s == nil {
		*s = sums{}
	}
	for _, a := range list {
		sum, carry := (*s)[a.Resource], uint64(0)
		if sign > 0 {
			sum.low, carry = bits.Add64(sum.low, uint64(a.Value), 0)
			sum.high += carry
		} else {
			sum.low, carry = bits.Sub64(sum.low, uint64(a.Value), 0)
			sum.high -= carry
		}
		if (*s)[a.Resource] = sum; sum.high|sum.low == 0 {
			delete(*s, a.Resource)
		}
	}
}

func (s sums) list() amounts {
	values, list := make([]abi.Amount, 0, len(s)), make(amounts, 0, len(s))
	for resource, sum := range s {
		value := int64(min(sum.low, math.MaxInt64))
		if sum.high > 0 {
			value = math.MaxInt64
		}
		values = append(values, abi.Amount{Resource: resource, Value: value})
		list = append(list, &values[len(values)-1])
	}
	return sorted(list)
}

// A tally counts values, and knows the least.
type tally struct {
	counts map[int64]int
	least  int64
}

func (t *tally) add(value int64, sign int) {
	if len(t.counts) == 0 {
		t.counts, t.least = map[int64]int{}, value
	}
	t.least = min(t.least, value)
	if t.counts[value] += sign; t.counts[value] > 0 {
		return
	}
	if delete(t.counts, value); value == t.least {
		t.least = math.MaxInt64
		for other := range t.counts {
			t.least = min(t.least, other)
		}
	}
}
