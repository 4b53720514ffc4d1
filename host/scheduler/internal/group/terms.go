package group

import (
	"cmp"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// termsOf puts a PodGroup's word before a pod's.
func (s *Groups) termsOf(k podgroup.Key, stated podgroup.Terms) (podgroup.Terms, error) {
	switch spec := s.podGroups[k]; {
	case spec != nil && spec.Problem != "":
		return stated, fmt.Errorf("in its PodGroup, %s", spec.Problem)
	case spec != nil:
		return spec.Over(stated), nil
	case stated.Size == 0:
		return stated, fmt.Errorf("there is no PodGroup of that name in %s; create it, or annotate the pods with %s", k.API.Group, podgroup.MinKey)
	}
	return stated, nil
}

// PodGroup returns what a group's PodGroup asks for, or nil.
func (s *Groups) PodGroup(k podgroup.Key) *podgroup.Spec { return s.podGroups[k] }

// SetPodGroup takes nil for one that is gone. It returns the group whose terms have changed, or nil.
func (s *Groups) SetPodGroup(k podgroup.Key, spec *podgroup.Spec) *Group {
	old := s.podGroups[k]
	delete(s.podGroups, k)
	if spec != nil {
		s.podGroups[k] = spec
	}
	if g := s.groups[k]; g != nil && !reflect.DeepEqual(spec, old) {
		s.readTerms(g)
		return g
	}
	return nil
}

// readTerms gives a group the strictest terms that any member states.
func (s *Groups) readTerms(g *Group) {
	g.terms, g.problem, g.roles = podgroup.Terms{}, nil, nil
	for _, m := range g.members(g.waiting, g.placed) {
		s.addTerms(g, m.stated)
	}
}

func (s *Groups) addTerms(g *Group, stated podgroup.Terms) {
	t, err := s.termsOf(g.Key, stated)
	if err != nil {
		g.problem = err
		return
	}
	g.terms = podgroup.Terms{Size: max(g.terms.Size, t.Size), Topology: cmp.Or(g.terms.Topology, t.Topology), Preferred: cmp.Or(g.terms.Preferred, t.Preferred)}
	if spec := s.podGroups[g.Key]; spec != nil {
		g.roles = spec.Roles
	}
}

// dropTerms is for when a member no longer states something.
func (s *Groups) dropTerms(g *Group, stated podgroup.Terms) {
	for _, members := range []map[types.UID]*member{g.waiting, g.placed} {
		for _, m := range members {
			if m.stated == stated {
				return
			}
		}
	}
	s.readTerms(g)
}
