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

	"github.com/inlay-scheduler/inlay/internal/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func keyOf(q *elasticquota.ElasticQuota) types.NamespacedName {
	return types.NamespacedName{Namespace: q.Namespace, Name: q.Name}
}

// SetQuota records a new or changed object. One that cannot be decoded stays as it last was.
func (b *Books) SetQuota(q *elasticquota.ElasticQuota, malformed error) {
	if malformed != nil {
		b.warn(q, "the quota cannot be read: "+malformed.Error())
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.objects[keyOf(q)]
	b.objects[keyOf(q)] = q
	if old == nil || !sameTerms(old, q) {
		b.stale = true
		b.changed.Ring()
	} else if a := b.accounts[q.Name]; a != nil && a.object.UID == q.UID {
		a.object = q
		b.enqueue(a)
	}
}

// RemoveQuota forgets an object. Its pods move to the quota that they map to without it.
func (b *Books) RemoveQuota(namespace, name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.objects, types.NamespacedName{Namespace: namespace, Name: name})
	b.stale = true
	b.changed.Ring()
}

// sameTerms reports whether two versions differ only in what the scheduler writes, or ignores.
func sameTerms(a, b *elasticquota.ElasticQuota) bool {
	read := []string{
		elasticquota.WeightKey, elasticquota.NamespacesKey, elasticquota.TotalKey,
		elasticquota.AdmissionKey, elasticquota.UnschedulableKey, elasticquota.StrictKeysKey,
	}
	return a.UID == b.UID && maps.Equal(a.Labels, b.Labels) && apiequality.Semantic.DeepEqual(a.Spec, b.Spec) &&
		!slices.ContainsFunc(read, func(key string) bool { return a.Annotations[key] != b.Annotations[key] })
}

func (b *Books) warn(q *elasticquota.ElasticQuota, problem string) {
	b.options.Recorder.Eventf(q, nil, corev1.EventTypeWarning, "InvalidQuota", "Read", "%s", problem)
}

// rebuild makes the accounts follow the objects, and the pods the accounts.
func (b *Books) rebuild() {
	b.index = elasticquota.NewIndex(slices.Collect(maps.Values(b.objects)), b.options.Gates)
	b.index.SystemNamespaces = append([]string{b.options.Args.QuotaGroupNamespace}, b.options.SystemNamespaces...)
	b.revision++
	wanted := maps.Clone(b.index.ByName)
	for _, name := range []string{elasticquota.Root, elasticquota.Default, elasticquota.System} {
		if wanted[name] == nil {
			wanted[name] = b.options.Args.builtIn(name)
		}
	}
	problems := map[types.NamespacedName]string{}
	for name, q := range wanted {
		a := b.accounts[name]
		if a == nil {
			a = newAccount(name)
			b.accounts[name] = a
		}
		if problem := b.read(a, q); problem != "" {
			problems[keyOf(q)] = problem
		}
	}
	for _, q := range b.index.Shadowed {
		problems[keyOf(q)] = fmt.Sprintf("quota %s is ignored, because an older one of that name is in namespace %s", q.Name, wanted[q.Name].Namespace)
	}
	for key, problem := range problems {
		if q := b.objects[key]; problem != b.problems[key] {
			// Unlike other errands this one is kept for a scheduler that does not lead yet.
			b.errands = append(b.errands, func() { b.warn(q, problem) })
		}
	}
	b.problems = problems

	for _, e := range b.pods {
		if to := b.accountOf(e); to != e.account {
			b.move(e, to)
		} else if to == b.barred {
			b.retry(e) // The reason may be another now.
		}
	}
	for name := range b.accounts {
		if wanted[name] == nil {
			delete(b.accounts, name)
			for _, f := range b.feeds {
				f.remove(name)
			}
		}
	}
}

// read gives an account its object, and returns what is wrong with that.
func (b *Books) read(a *account, q *elasticquota.ElasticQuota) (problem string) {
	var path []*elasticquota.ElasticQuota
	broken := ""
	if !elasticquota.IsBuiltIn(q.Name) {
		var err error
		if path, err = b.index.Path(q); err != nil {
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
		return b.problems[keyOf(q)]
	}
	if broken != a.broken {
		for _, e := range a.pods {
			b.retry(e)
		}
	}
	a.broken, a.specOf = broken, q
	b.enqueue(a)
	if q.Name == elasticquota.Root {
		return ""
	}
	a.spec = b.specOf(q, len(path) > 0)
	for _, f := range b.feeds {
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
func (b *Books) specOf(q *elasticquota.ElasticQuota, inTree bool) *abi.Quota {
	spec := &abi.Quota{Name: q.Name, Max: unitsOf(q.Max()).list(), Unshared: !inTree, IsDefault: q.Name == elasticquota.Default}
	if !inTree {
		return spec
	}
	spec.Min, spec.Weight, spec.KeepsMin = unitsOf(q.Min()).list(), unitsOf(q.Weight()).list(), !q.Lends()
	if q.Parent() != elasticquota.Root {
		spec.Parent = q.Parent()
	}
	if b.options.Gates.MultiQuotaTree {
		spec.Tree = q.Tree()
	}
	if spec.Tree != "" && q.IsTreeRoot() {
		total, _ := q.Resources(elasticquota.TotalKey) // Malformed reports the error.
		spec.IsTreeRoot, spec.TreeTotal = true, unitsOf(total).list()
		spec.OutsideCapacity = q.Labels[elasticquota.IgnoreDefaultTreeLabel] == "true"
	}
	return spec
}

// accountOf returns nil for a pod that no quota counts.
func (b *Books) accountOf(e *entry) *account {
	if e.holding == nil && b.index.CheckPod(e.object) != nil {
		return b.barred
	}
	return b.accounts[b.index.Of(e.object)]
}

func newAccount(name string) *account {
	return &account{name: name, pods: map[types.UID]*entry{}, nominated: map[types.UID]*entry{}, smallestWaiting: map[string]*tally{}}
}

// newBarredAccount returns the account of the waiting pods that may not use the quota which they name. It is in no
// tree and no plugin hears of it, so what they ask for takes nothing from anyone's share.
func newBarredAccount() *account {
	a := newAccount("(none)")
	a.spec, a.broken = &abi.Quota{Name: a.name, Unshared: true}, "the pod may not use its quota"
	return a
}

func parentsFirst(a, b *account) int { return cmp.Or(a.depth-b.depth, cmp.Compare(a.name, b.name)) }
