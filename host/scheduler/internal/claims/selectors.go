package claims

import (
	"errors"
	"maps"
	"regexp"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
)

// mostRemembered bounds each cache whose keys users write.
const mostRemembered = 4096

// A verdict is what some selectors make of a variant.
type verdict struct {
	// matches is set if some of its devices may. With singly, each must be asked.
	matches, singly bool
	err             error
}

// identifies matches the expressions that name an identifying attribute, or that go through a device's attributes.
func identifies(drivers dra.Drivers) *regexp.Regexp {
	names := drivers.Identifying()
	for i, name := range names {
		names[i] = regexp.QuoteMeta(name)
	}
	return regexp.MustCompile(`\b(` + strings.Join(names, "|") + `)\b|\b(all|exists|exists_one|existsOne|map|filter|size|transform\w+)\s*\(`)
}

func (s *Store) evaluate(expression string, d *device, attributes map[resourcev1.QualifiedName]resourcev1.DeviceAttribute) (bool, error) {
	compiled := s.cel.GetOrCompile(expression)
	if compiled.Error != nil {
		return false, compiled.Error
	}
	matches, _, err := compiled.DeviceMatches(s.ctx, cel.Device{
		Driver: d.pool.driver, AllowMultipleAllocations: d.object.AllowMultipleAllocations, Attributes: attributes, Capacity: d.object.Capacity,
	})
	return matches, err
}

func (s *Store) verdictOf(expression string, v *variant) verdict {
	if s.identifies.MatchString(expression) {
		return verdict{matches: true, singly: true}
	}
	attributes := v.example.object.Attributes
	common := maps.Clone(attributes)
	maps.DeleteFunc(common, func(name resourcev1.QualifiedName, _ resourcev1.DeviceAttribute) bool {
		return s.identifying.Has(dra.Unqualified(name))
	})
	matches, err := s.evaluate(expression, v.example, common)
	if err == nil {
		return verdict{matches: matches}
	}
	// It may have put an identifying attribute's name together.
	if _, err = s.evaluate(expression, v.example, attributes); err == nil {
		return verdict{matches: true, singly: true}
	}
	return verdict{err: err}
}

// judge stops at the first selector that does not match, since later ones may rely on it.
func (s *Store) judge(selectors []resourcev1.DeviceSelector, v *variant) (all verdict) {
	for _, selector := range selectors {
		if selector.CEL == nil {
			return verdict{err: errors.New("it is of a kind that this version of Inlay does not know")}
		}
		one, known := v.verdicts[selector.CEL.Expression]
		if !known {
			one = s.verdictOf(selector.CEL.Expression, v)
			v.verdicts = remember(v.verdicts, selector.CEL.Expression, one)
		}
		if !one.matches {
			return one
		}
		all.singly = all.singly || one.singly
	}
	all.matches = true
	return all
}

// selects is judge for one device.
func (s *Store) selects(selectors []resourcev1.DeviceSelector, d *device) (bool, error) {
	for _, selector := range selectors {
		if matches, err := s.evaluate(selector.CEL.Expression, d, d.object.Attributes); !matches {
			return false, err
		}
	}
	return true, nil
}

func remember[V verdict | *mask | *grant](cache map[string]V, key string, value V) map[string]V {
	if cache == nil || len(cache) == mostRemembered {
		cache = map[string]V{}
	}
	cache[key] = value
	return cache
}
