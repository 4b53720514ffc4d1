package quotahook

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	validateQuota, mutateQuota = "/validate-scheduling", "/mutate-scheduling"
	isParent, forced           = "is-parent=true", "allow-force-update=true"
)

var eq = ElasticQuota

func in(namespace string, q *quota) *quota {
	q.Namespace = namespace
	return q
}

func using(used string, q *quota) *quota {
	q.Status.Used = Amounts(used)
	return q
}

// company is org(10){dept(6){team(4)} spare(1)}, some leaves at the top, and a named tree.
func company() *cluster {
	done, inWeb := PodOfQuota("spare", "done"), Pod("page")
	done.Status.Phase, inWeb.Namespace = corev1.PodSucceeded, "web"
	return &cluster{pods: []*corev1.Pod{PodOfQuota("team", "job"), done, inWeb}, quotas: []*quota{
		eq(elasticquota.Root, "", "", isParent), eq(elasticquota.System, "", "cpu=9"), eq(elasticquota.Default, "", "cpu=9"),
		eq("org", "cpu=10", "cpu=20", isParent),
		eq("dept", "cpu=6", "cpu=20", isParent, "parent=org"),
		eq("team", "cpu=4", "cpu=20", "parent=dept"),
		eq("spare", "cpu=1", "cpu=20", "parent=org"),
		eq("bound", "", "cpu=20", `namespaces: ["web"]`),
		eq("mangled", "", "cpu=20", "shared-weight: {", "admission: {"),
		eq("pool", "cpu=10", "cpu=20", isParent, "is-root=true", "tree-id=t", `guaranteed: {"cpu":"10"}`),
		eq("greedy", "cpu=2", "cpu=20", "parent=pool", "tree-id=t", `guaranteed: {"cpu":"7"}`),
	}}
}

func TestCreatingAndChangingQuotas(t *testing.T) {
	const strict = `max-strict-check-resource-keys: ["cpu"]`
	for _, c := range []struct {
		name    string
		q       *quota
		gates   string
		refusal string
	}{
		{"a leaf at the top has any min", eq("new", "cpu=999", "cpu=999"), "", ""},
		{"a name is taken in another namespace", in("other", eq("bound", "", "cpu=1")), "", "a quota named bound exists in namespace default"},
		{"a namespace is taken", eq("new", "", "cpu=1", `namespaces: ["a","web"]`), "", "namespace web is bound to quota bound already"},
		{"a quota keeps its own namespace", eq("bound", "", "cpu=1", `namespaces: ["a","web"]`), "", ""},
		{"an impossible namespace", eq("new", "", "cpu=1", `namespaces: ["a,b"]`), "", `lists "a,b", which no namespace can be called`},
		{"a negative min", eq("new", "cpu=-1", "cpu=1"), "", "negative min of cpu, -1"},
		{"a negative max", eq("new", "", "cpu=-1"), "", "negative max of cpu, -1"},
		{"a min without max", eq("new", "memory=1Gi", "cpu=1"), "", "a min of memory but no max"},
		{"a min above max", eq("new", "cpu=1001m", "cpu=1"), "", "a min of 1001m cpu, which is above its max of 1"},
		{"batch CPU has two names", eq("new", "koordinator.sh/batch-cpu=1", "kubernetes.io/batch-cpu=1"), "", ""},
		{"a negative weight", eq("new", "", "cpu=1", `shared-weight: {"cpu":"-1"}`), "", `shared-weight gives "cpu" as "-1"`},
		{"a malformed weight", eq("new", "", "cpu=1", "shared-weight: cpu=1"), "", `shared-weight is "cpu=1", which is not a JSON object`},
		{"malformed namespaces", eq("new", "", "cpu=1", "namespaces: a,b"), "", `namespaces is "a,b", which is not a JSON array`},
		{"an annotation alone goes wrong", eq("team", "cpu=4", "cpu=20", "parent=dept", "admission: 4"), "", `admission is "4"`},
		{"one of two bad annotations is mended", eq("mangled", "", "cpu=20", "shared-weight: {}", "admission: {"), "", ""},
		{"a strict max goes below use", using("cpu=5", eq("bound", "", "cpu=4", strict)), "", "quota bound uses 5 cpu"},
		{"a strict max is removed", using("cpu=5", eq("bound", "", "memory=1Gi", strict)), "", "quota bound uses 5 cpu"},
		{"a strict max meets use", using("cpu=5", eq("bound", "", "cpu=5", strict)), "", ""},
		{"another max goes below use", using("cpu=5", eq("bound", "", "cpu=4")), "", ""},

		{"the root is changed", eq(elasticquota.Root, "", "cpu=1", isParent), "", "built in and cannot be changed"},
		{"the system quota is changed", eq(elasticquota.System, "", "cpu=1"), "", "built in and cannot be changed"},
		{"the system quota's status is written", using("cpu=1", eq(elasticquota.System, "", "cpu=9")), "", ""},
		{"the default quota's max is changed", eq(elasticquota.Default, "", "cpu=1"), "", ""},
		{"the default quota is moved", eq(elasticquota.Default, "", "cpu=9", "parent=org"), "", "stays a leaf under the root"},

		{"a quota changes its tree", eq("bound", "", "cpu=20", "tree-id=t"), "", "tree-id never changes"},
		{"a child is in another tree", eq("new", "", "cpu=1", "parent=pool", "tree-id=u"), "", `is in tree "u", but its parent pool is in tree "t"`},
		{"a parent with children stops being one", eq("dept", "cpu=6", "cpu=20", "parent=org"), "", "has children, such as team"},
		{"a quota that pods name becomes a parent", eq("team", "cpu=4", "cpu=20", "parent=dept", isParent), "", "pods, such as default/job"},
		{"a quota with pods by namespace becomes a parent", eq("bound", "", "cpu=20", `namespaces: ["web"]`, isParent), "", "pods, such as web/page"},
		{"a quota whose pods have ended becomes a parent", eq("spare", "cpu=1", "cpu=20", "parent=org", isParent), "", ""},
		{"the parent is missing", eq("new", "", "cpu=1", "parent=gone"), "", "the parent of quota new is gone, which does not exist"},
		{"the parent is a leaf", eq("new", "", "cpu=1", "parent=team"), "", "is team, which lacks the label"},
		{"a quota is its own parent", eq("new", "", "cpu=1", isParent, "parent=new"), "", "form a cycle: new -> new"},
		{"a quota moves under its child", eq("org", "cpu=10", "cpu=20", isParent, "parent=dept"), "", "form a cycle: org -> dept -> org"},

		{"a child limits more", eq("new", "", "cpu=1 memory=1Gi", "parent=org"), "ElasticQuotaEnableUpdateResourceKey=true", "max of [memory], and its parent org"},
		{"a parent limits more", eq("org", "cpu=10", "cpu=20 memory=1Gi", isParent), "", "max of [memory], and its child dept"},
		{"a parent limits more, by the gate", eq("org", "cpu=10", "cpu=20 memory=1Gi", isParent), "ElasticQuotaEnableUpdateResourceKey=true", ""},
		{"a parent drops a min that a child has", eq("org", "", "cpu=20", isParent, forced), "", "min of [cpu], and its parent org"},
		{"a child's max is above its parent's", eq("new", "", "cpu=99", "parent=org"), "", ""},
		{"siblings' mins fill the parent's", eq("new", "cpu=3", "cpu=9", "parent=org"), "", ""},
		{"siblings' mins pass the parent's", eq("new", "cpu=3001m", "cpu=9", "parent=org"), "", "mins of 10001m cpu in all, but its own min is 10"},
		{"siblings' mins pass it by force", eq("new", "cpu=4", "cpu=9", "parent=org", forced), "", ""},
		{"a changed min counts once", eq("spare", "cpu=4", "cpu=20", "parent=org"), "", ""},
		{"a parent's min goes below its children's", eq("org", "cpu=6", "cpu=20", isParent), "", "mins of 7 cpu in all, but its own min is 6"},
		{"a tree's top shrinks with its nodes", eq("pool", "cpu=1", "cpu=20", isParent, "is-root=true", "tree-id=t"), "", ""},

		{"a min needs what a sibling borrows", eq("new", "cpu=4", "cpu=9", "parent=pool", "tree-id=t"), "", ""},
		{"a min needs what a sibling is guaranteed", eq("new", "cpu=4", "cpu=9", "parent=pool", "tree-id=t"), "ElasticQuotaGuaranteeUsage=true", "pool would have to guarantee 11 cpu"},
		{"a min fits beside what is guaranteed", eq("new", "cpu=3", "cpu=9", "parent=pool", "tree-id=t"), "ElasticQuotaGuaranteeUsage=true", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			stored := company()
			require.NoError(t, stored.gates.Set(c.gates))
			old := stored.named(c.q.Name)
			if old != nil && old.Namespace != c.q.Namespace {
				old = nil
			}
			requireVerdict(t, c.refusal, call(t, stored, validateQuota, old, c.q))
		})
	}
}

func TestATreeIsAtMost32Deep(t *testing.T) {
	stored, parent := company(), elasticquota.Root
	for level := 1; level <= 32; level++ {
		q := eq(fmt.Sprint("l", level), "cpu=10", "cpu=20", isParent, forced, "parent="+parent)
		requireVerdict(t, "", call(t, stored, validateQuota, nil, q))
		stored.quotas, parent = append(stored.quotas, q), q.Name
	}
	requireVerdict(t, "quota l33 is more than 32 levels deep", call(t, stored, validateQuota, nil, eq("l33", "", "cpu=1", "parent=l32")))
	for parent, refusal := range map[string]string{"l29": "", "l30": "with quota org under l30, quota team would be more than 32 levels deep"} {
		requireVerdict(t, refusal, call(t, stored, validateQuota, stored.named("org"), eq("org", "cpu=10", "cpu=20", isParent, forced, "parent="+parent)))
	}
}

func TestAStoredCycleCanBeOpenedButNotJoined(t *testing.T) {
	stored := &cluster{quotas: []*quota{eq("a", "", "cpu=1", isParent, "parent=b"), eq("b", "", "cpu=1", isParent, "parent=a")}}
	requireVerdict(t, "form a cycle: c -> a -> b -> a", call(t, stored, validateQuota, nil, eq("c", "", "cpu=1", "parent=a")))
	requireVerdict(t, "", call(t, stored, validateQuota, stored.named("a"), eq("a", "", "cpu=1", isParent)))
}

func TestDeletingQuotas(t *testing.T) {
	for name, want := range map[string]struct{ usually, withItsNamespace string }{
		"spare":              {},
		"bound":              {},
		"team":               {"has pods, such as default/job", "has pods, such as default/job"},
		"dept":               {"has children, such as team", ""},
		elasticquota.Root:    {"built in and cannot be deleted", ""},
		elasticquota.Default: {"built in and cannot be deleted", ""},
		elasticquota.System:  {"built in and cannot be deleted", ""},
	} {
		stored := company()
		requireVerdict(t, want.usually, call(t, stored, validateQuota, stored.named(name), nil))
		stored.emptying = true
		requireVerdict(t, want.withItsNamespace, call(t, stored, validateQuota, stored.named(name), nil))
	}
}

func TestAnUnreadableClusterGivesNoVerdict(t *testing.T) {
	stored := company()
	stored.err = errors.New("etcd is away")
	response := call(t, stored, validateQuota, nil, eq("new", "", "cpu=1", "parent=org"))
	require.False(t, response.Allowed)
	require.EqualValues(t, http.StatusInternalServerError, response.Result.Code)
	require.Equal(t, "the check could not be made; try again: etcd is away", response.Result.Message)
}

func TestDefaults(t *testing.T) {
	for _, c := range []struct {
		q                    *quota
		parent, tree, weight string
	}{
		{eq("new", "", "cpu=4 memory=8Gi"), elasticquota.Root, "", `{"cpu":"4","memory":"8Gi"}`},
		{eq("new", "", "cpu=4 memory=8Gi", `shared-weight: {"cpu":0,"pods":"1"}`), elasticquota.Root, "", `{"cpu":"0","memory":"8Gi"}`},
		{eq("new", "", "cpu=4", "parent=pool"), "pool", "t", `{"cpu":"4"}`},
		{eq("new", "", "cpu=4", "parent=gone", "shared-weight: {"), "gone", "", "{"},
		{eq(elasticquota.Root, "", ""), "", "", ""},
	} {
		q := mutated(t, company(), mutateQuota, c.q)
		require.Equal(t, []string{c.parent, c.tree, c.weight}, []string{q.Labels[elasticquota.ParentLabel], q.Tree(), q.Annotations[elasticquota.WeightKey]})
	}
}

func TestAQuotaWithAMistypedLimitIsRefused(t *testing.T) {
	const path = "/validate-scheduling"
	requireVerdict(t, "did you mean inlay.dev/gpu-milli?", call(t, &cluster{}, path, nil, eq("q", "", "inlay.dev/gpu-mili=1k")))
}

func TestLimitsForModels(t *testing.T) {
	const all, h100 = "inlay.dev/gpu-milli", "inlay.dev/gpu-milli.H100"
	stored := func() *cluster {
		return &cluster{quotas: []*quota{eq("org", h100+"=8k", all+"=16k "+h100+"=8k", isParent), eq("first", all+".h100=6k", all+"=16k", "parent=org")}}
	}
	for _, c := range []struct {
		name    string
		q       *quota
		refusal string
	}{
		{"a min needs no max of its own", eq("new", h100+"=1k", ""), ""},
		{"a min is within the max of all cards", eq("new", h100+"=2k", all+"=1k"), "above its max of 1k"},
		{"a min is within its max in another case", eq("new", all+".h100=2k", h100+"=1k"), "above its max of 1k"},
		{"a child names other models than its parent", eq("new", "", all+"=4k "+all+".T4=0", "parent=org"), ""},
		{"mins add up across spellings", eq("new", h100+"=3k", all+"=4k", "parent=org"), "mins of 9k " + h100},
		{"a key names no model", eq("new", "", all+".=1k"), "names no model"},
	} {
		t.Run(c.name, func(t *testing.T) { requireVerdict(t, c.refusal, call(t, stored(), validateQuota, nil, c.q)) })
	}
	q := mutated(t, stored(), mutateQuota, eq("new", all+".T4=1k", all+".h100=4k", `shared-weight: {"`+h100+`":"1","`+all+`.T4":"2"}`))
	require.Equal(t, Amounts(h100+"=1 "+all+".T4=2"), q.Weight())
}
