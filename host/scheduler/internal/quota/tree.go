package quota

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func keyOf(q *elasticquota.ElasticQuota) types.NamespacedName {
	return types.NamespacedName{Namespace: q.Namespace, Name: q.Name}
}

// SetQuota records a new or changed object. One that cannot be decoded stays as it last was. It reports whether more
// has changed than what the scheduler writes.
func (m *Manager) SetQuota(q *elasticquota.ElasticQuota, malformed error) (changed bool) {
	if malformed != nil {
		m.warn(q, "the quota cannot be read: "+malformed.Error())
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.objects[keyOf(q)]
	m.objects[keyOf(q)] = q
	changed = old == nil || !sameTerms(old, q)
	if a := m.accounts[q.Name]; !changed && a != nil && a.object.UID == q.UID {
		a.object = q
		m.enqueue(a)
	}
	m.stale = m.stale || changed
	return changed
}

// RemoveQuota forgets an object. Its pods move to the quota that they map to without it.
func (m *Manager) RemoveQuota(namespace, name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, types.NamespacedName{Namespace: namespace, Name: name})
	m.stale = true
}

// sameTerms reports whether two versions differ only in what the scheduler writes, or ignores.
func sameTerms(a, b *elasticquota.ElasticQuota) bool {
	read := []string{
		elasticquota.WeightKey, elasticquota.NamespacesKey, elasticquota.TotalKey,
		elasticquota.AdmissionKey, elasticquota.UnschedulableKey, elasticquota.StrictKeysKey, elasticquota.MinRuntimeKey,
	}
	return a.UID == b.UID && maps.Equal(a.Labels, b.Labels) && apiequality.Semantic.DeepEqual(a.Spec, b.Spec) &&
		!slices.ContainsFunc(read, func(key string) bool { return a.Annotations[key] != b.Annotations[key] })
}

func (m *Manager) warn(q *elasticquota.ElasticQuota, problem string) {
	m.options.Recorder.Eventf(q, nil, corev1.EventTypeWarning, "InvalidQuota", "Read", "%s", problem)
}

// rebuild makes the accounts follow the objects, and the pods the accounts.
func (m *Manager) rebuild() {
	m.index = elasticquota.NewIndex(slices.Collect(maps.Values(m.objects)), m.options.Gates)
	m.index.SystemNamespaces = append([]string{m.options.Args.QuotaGroupNamespace}, m.options.SystemNamespaces...)
	m.revision++
	wanted := maps.Clone(m.index.ByName)
	for _, name := range []string{elasticquota.Root, elasticquota.Default, elasticquota.System} {
		if wanted[name] == nil {
			wanted[name] = m.options.Args.builtIn(name)
		}
	}
	problems := map[types.NamespacedName]string{}
	for name, q := range wanted {
		a := m.accounts[name]
		if a == nil {
			a = newAccount(name)
			m.accounts[name] = a
		}
		if problem := m.read(a, q); problem != "" {
			problems[keyOf(q)] = problem
		}
	}
	for _, q := range m.index.Shadowed {
		problems[keyOf(q)] = fmt.Sprintf("quota %s is ignored, because an older one of that name is in namespace %s", q.Name, wanted[q.Name].Namespace)
	}
	for key, problem := range problems {
		if q := m.objects[key]; problem != m.problems[key] {
			m.warnings = append(m.warnings, func() { m.warn(q, problem) })
		}
	}
	m.problems = problems

	for _, e := range m.pods {
		m.recharge(e, m.accountOf(e), e.charge)
	}
	for name := range m.accounts {
		if wanted[name] == nil {
			delete(m.accounts, name)
			for _, f := range m.feeds {
				f.remove(name)
			}
		}
	}
}

// read gives an account its object, and returns what is wrong with that.
func (m *Manager) read(a *account, q *elasticquota.ElasticQuota) (problem string) {
	var path []*elasticquota.ElasticQuota
	broken := ""
	if !elasticquota.IsBuiltIn(q.Name) {
		var err error
		if path, err = m.index.Path(q); err != nil {
			broken = err.Error()
		}
	}
	// A limit that binds nothing must not pass for no limit.
	for _, above := range append([]*elasticquota.ElasticQuota{q}, path...) {
		if err := above.CheckResources(); err != nil && broken == "" {
			broken, path = err.Error(), nil
		}
	}
	a.object, a.depth = q, len(path)
	if a.specOf != nil && broken == a.broken && (a.specOf == q || sameTerms(a.specOf, q)) {
		return m.problems[keyOf(q)]
	}
	a.broken, a.specOf = broken, q
	m.enqueue(a)
	if q.Name == elasticquota.Root {
		return ""
	}
	a.spec = m.specOf(q, len(path) > 0)
	for _, f := range m.feeds {
		f.quotas[a.name] = struct{}{}
	}
	if broken != "" {
		return broken + "; its new pods wait until that is mended"
	}
	if err := errors.Join(q.Malformed()...); err != nil {
		return err.Error() + "; it is ignored"
	}
	return ""
}

// specOf leaves a quota that is in no tree out of the sharing. What its pods hold still comes off the capacity.
func (m *Manager) specOf(q *elasticquota.ElasticQuota, inTree bool) *abi.Quota {
	spec := &abi.Quota{Name: q.Name, Max: unitsOf(q.Max()).list(), Unshared: !inTree, IsDefault: q.Name == elasticquota.Default}
	if !inTree {
		return spec
	}
	spec.Min, spec.Weight, spec.KeepsMin = unitsOf(q.Min()).list(), unitsOf(q.Weight()).list(), !q.Lends()
	if q.Parent() != elasticquota.Root {
		spec.Parent = q.Parent()
	}
	if m.options.Gates.MultiQuotaTree {
		spec.Tree = q.Tree()
	}
	if spec.Tree != "" && q.IsTreeRoot() {
		total, _ := q.Resources(elasticquota.TotalKey) // Malformed reports the error.
		spec.IsTreeRoot, spec.TreeTotal = true, unitsOf(total).list()
		spec.OutsideCapacity = q.Labels[elasticquota.IgnoreDefaultTreeLabel] == "true"
	}
	return m.withModels(spec)
}

// accountOf returns nil for a pod that no quota counts.
func (m *Manager) accountOf(e *entry) *account {
	if e.placedPod == nil && m.index.CheckPod(e.object) != nil {
		return m.barred
	}
	return m.accounts[m.index.Of(e.object)]
}

func newAccount(name string) *account {
	return &account{name: name, pods: map[types.UID]*entry{}, smallestWaiting: map[string]*tally{}}
}

// newBarredAccount returns the account of the waiting pods that may not use the quota which they name. It is in no
// tree and no plugin hears of it, so what they ask for takes nothing from anyone's share.
func newBarredAccount() *account {
	a := newAccount("(none)")
	a.spec, a.broken = &abi.Quota{Name: a.name, Unshared: true}, "the pod may not use its quota"
	return a
}

func parentsFirst(a, b *account) int { return cmp.Or(a.depth-b.depth, cmp.Compare(a.name, b.name)) }
