package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// A quotaGroup is one entry of a profile's quotas. It makes count quotas under each quota of the group above it.
type quotaGroup struct {
	at   configfile.Value
	name string
	// count is -1 for one quota that has no number in its name.
	count            int
	min, max, weight corev1.ResourceList
	// lends is nil if the profile does not say, which leaves a snapshot's quota as it is.
	lends    *bool
	children []*quotaGroup
}

func (g *quotaGroup) size() int { return max(g.count, -g.count) }

func readQuotaGroups(list configfile.Value, level int) (groups []*quotaGroup) {
	if level > elasticquota.MaxDepth {
		list.Fail("these quotas are more than %d levels deep", elasticquota.MaxDepth)
		return nil
	}
	list.OneOrMore(func(entry configfile.Value) {
		entry.Key = "a group of quotas"
		g := &quotaGroup{at: entry, count: -1}
		entry.Read(configfile.Fields{
			"name":     func(v configfile.Value) { g.name = readName(v) },
			"count":    func(v configfile.Value) { g.count = int(v.Int(1, MaxQuotas)) },
			"min":      func(v configfile.Value) { g.min = readResources(v) },
			"max":      func(v configfile.Value) { g.max = readResources(v) },
			"weight":   func(v configfile.Value) { g.weight = readResources(v) },
			"lends":    func(v configfile.Value) { g.lends = new(v.Bool()) },
			"children": func(v configfile.Value) { g.children = readQuotaGroups(v, level+1) },
		})
		g.check()
		groups = append(groups, g)
	})
	return groups
}

// Only CPU comes in fractions. Where people write 8.000 for 8000, or 500m for half a card, a wrong reading would
// go unnoticed.
var looksFractional = regexp.MustCompile(`\.[0-9]*$|[num]$|[eE]-`)

func readResources(mapping configfile.Value) corev1.ResourceList {
	list, isWeight := corev1.ResourceList{}, mapping.Key == "weight"
	mapping.Entries(func(key, value configfile.Value) {
		name := corev1.ResourceName(value.Key)
		plain := name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || strings.HasPrefix(value.Key, corev1.ResourceHugePagesPrefix)
		quantity, err := parseQuantity(value.Text())
		switch {
		case !plain && !strings.Contains(value.Key, "/") || len(validation.IsQualifiedName(value.Key)) > 0:
			key.Fail("%.80q is not a resource; write one such as cpu, memory or %s", value.Key, elasticquota.GPUMilli)
		case elasticquota.CheckResource(name) != nil:
			key.Fail("%v", elasticquota.CheckResource(name))
		case err != nil || quantity.Sign() < 0 || name != corev1.ResourceCPU && !isWeight && looksFractional.MatchString(value.Text()):
			value.Fail("%s is %.40q; write an amount such as 8000 or 64Gi", name, value.Text())
		case name == corev1.ResourceMemory && !isWeight && !quantity.IsZero() && quantity.CmpInt64(1<<20) < 0:
			value.Fail("memory is %.40q; write an amount with its unit, such as 512Mi or 64Gi", value.Text())
		}
		list[name] = quantity
	})
	return list
}

func resourceNames(list corev1.ResourceList) []corev1.ResourceName {
	return slices.Sorted(maps.Keys(list))
}

// check refuses what the manager's webhook would.
func (g *quotaGroup) check() {
	if g.name == "" || len(g.max) == 0 {
		g.at.Fail("a quota needs a name and a max, such as max: {%s: 8000}", elasticquota.GPUMilli)
	}
	for _, name := range slices.Concat(resourceNames(g.min), resourceNames(g.weight)) {
		if most, limited := g.max[name]; !limited {
			g.at.Fail("quota %s has a min or weight of %s but no max; add one", g.name, name)
		} else if least := g.min[name]; least.Cmp(most) > 0 {
			g.at.Fail("quota %s has a min of %s %s, which is above its max of %s", g.name, &least, name, &most)
		}
	}
	promised := corev1.ResourceList{}
	for _, child := range g.children {
		if !slices.Equal(resourceNames(child.max), resourceNames(g.max)) {
			child.at.Fail("quota %s has a max of %v, but its parent %s of %v; give both the same resources", child.name, resourceNames(child.max), g.name, resourceNames(g.max))
		}
		for name, least := range child.min {
			sum := least.DeepCopy()
			sum.Mul(int64(child.size()))
			sum.Add(promised[name])
			promised[name] = sum
		}
	}
	for _, name := range resourceNames(promised) {
		sum := promised[name]
		if least, found := g.min[name]; !found || sum.Cmp(least) > 0 {
			g.at.Fail("the children of quota %s have mins of %s %s in all, so it needs a min of at least that", g.name, &sum, name)
		}
	}
}

// addQuotas makes the groups' quotas under one parent, whose numbers their names carry on. It returns their leaves.
func (r *profileReader) addQuotas(groups []*quotaGroup, parent, numbers string) (leaves []string) {
	for _, g := range groups {
		for i := 0; i < g.size() && g.at.Err() == nil; i++ {
			own := numbers
			if g.count > 0 {
				own += "-" + numbered(i, g.count)
			}
			q := g.quota(g.name+own, parent)
			switch _, taken := r.leaves[q.Name]; {
			case taken || r.quotaGroups[q.Name] != nil || r.quotaGroups[g.name] != nil && r.quotaGroups[g.name] != g:
				g.at.Fail("two quotas or groups of quotas are named %s", r.clash(g, q.Name))
			case elasticquota.IsBuiltIn(q.Name):
				g.at.Fail("quota %s is built in; choose another name", q.Name)
			case len(q.Name) > validation.LabelValueMaxLength:
				g.at.Fail("quota %s has a name of more than %d characters, which no label can hold", q.Name, validation.LabelValueMaxLength)
			case len(r.Quotas) == MaxQuotas:
				g.at.Fail("this makes more than the limit of %d quotas", MaxQuotas)
			}
			r.Quotas, r.quotaGroups[g.name], r.leaves[q.Name] = append(r.Quotas, q), g, nil
			below := []string{q.Name}
			if len(g.children) > 0 {
				below = r.addQuotas(g.children, q.Name, own)
			}
			if r.leaves[q.Name] = below; own != "" {
				r.leaves[g.name] = append(r.leaves[g.name], below...)
			}
			leaves = append(leaves, below...)
		}
	}
	return leaves
}

func (r *profileReader) clash(g *quotaGroup, name string) string {
	if other := r.quotaGroups[g.name]; other != nil && other != g {
		return g.name
	}
	return name
}

func (g *quotaGroup) quota(name, parent string) *elasticquota.ElasticQuota {
	q := elasticquota.New(metav1.NamespaceDefault, name)
	q.Spec, q.Labels[elasticquota.ParentLabel] = elasticquota.Spec{Min: g.min, Max: g.max}, parent
	if len(g.children) > 0 {
		q.Labels[elasticquota.IsParentLabel] = "true"
	}
	if g.lends != nil {
		q.Labels[elasticquota.LendsLabel] = fmt.Sprint(*g.lends)
	}
	if len(g.weight) > 0 {
		weight := maps.Clone(g.max)
		maps.Copy(weight, g.weight)
		text, _ := json.Marshal(weight) // Quantities always encode.
		q.Annotations[elasticquota.WeightKey] = string(text)
	}
	return q
}

// spread deals pods out in equal runs to the leaves of the quotas that a list names, so each gets a mix of shapes.
func (r *profileReader) spread(pods []Pod, list configfile.Value) {
	var leaves []string
	list.OneOrMore(func(v configfile.Value) {
		switch name, named := v.Text(), r.leaves[v.Text()]; {
		case len(leaves)+len(named) > MaxPods:
			v.Fail("this names more than %d quotas", MaxPods)
		case named != nil:
			leaves = append(leaves, named...)
		default:
			hint := "add it under quotas"
			if nearest := configfile.Nearest(name, slices.Sorted(maps.Keys(r.quotaGroups))); nearest != "" {
				hint = fmt.Sprintf("did you mean %q?", nearest)
			}
			v.Fail("there is no quota %.60q; %s", name, hint)
		}
	})
	if len(leaves) == 0 {
		list.Fail("quota is an empty list")
		return
	}
	for i := range pods {
		pods[i].Quota = leaves[i*len(leaves)/len(pods)]
	}
}

// WithoutQuotas returns the same nodes and pods. The pods name no quota, since a scheduler would look for it.
func (w *Workload) WithoutQuotas() *Workload {
	without := *w
	without.Quotas, without.Pods = nil, slices.Clone(w.Pods)
	for i := range without.Pods {
		without.Pods[i].Quota = ""
	}
	return &without
}

// CreateQuotas creates the quotas in any order, calling step after each, and returns them as stored.
func (w *Workload) CreateQuotas(ctx context.Context, client dynamic.Interface, step func()) ([]*unstructured.Unstructured, error) {
	stored := make([]*unstructured.Unstructured, len(w.Quotas))
	return stored, inParallel(ctx, len(stored), step, func(ctx context.Context, i int) error {
		q := w.Quotas[i]
		object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(q)
		if err == nil {
			stored[i], err = client.Resource(elasticquota.Resource).Namespace(q.Namespace).Create(ctx, &unstructured.Unstructured{Object: object}, metav1.CreateOptions{})
		}
		return err
	})
}
