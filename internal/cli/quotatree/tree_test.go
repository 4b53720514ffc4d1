package quotatree

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func drawn(t *testing.T, only string, quotas ...*elasticquota.ElasticQuota) string {
	t.Helper()
	tops, err := build(quotas, only)
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, draw(&out, tops))
	return "\n" + out.String()
}

func busy(used, waiting string, q *elasticquota.ElasticQuota) *elasticquota.ElasticQuota {
	q.Status.Used, q.Annotations[elasticquota.WaitingKey] = Amounts(used), waiting
	return q
}

func TestTheTreeIsDrawnWithItsFigures(t *testing.T) {
	const gpu = " inlay.dev/gpu-milli="
	quotas := []*elasticquota.ElasticQuota{
		ElasticQuota(elasticquota.Root, "", ""),
		busy("cpu=500m memory=1536Mi", "", ElasticQuota(elasticquota.Default, "", "cpu=1844674407370955161 memory=1023Gi")),
		busy(gpu+"8k", "", ElasticQuota("org", gpu+"6k", gpu+"16k", `runtime: {"inlay.dev/gpu-milli":"8k"}`)),
		busy(gpu+"7500", "2", ElasticQuota("train", gpu+"4k", gpu+"16k", "parent=org", `runtime: {"inlay.dev/gpu-milli":"7500"}`)),
		busy(gpu+"500", "1", ElasticQuota("serve", "", gpu+"2k", "parent=org", `runtime: {"inlay.dev/gpu-milli":"500"}`)),
	}
	require.Equal(t, `
QUOTA                       RESOURCE              MIN       MAX         RUNTIME     USED        WAITING
koordinator-default-quota   cpu                   0         unlimited   -           0.5         0
                            memory                0 GiB     1023 GiB    -           1.5 GiB
org                         inlay.dev/gpu-milli   6 cards   16 cards    8 cards     8 cards     3
├─ serve                    inlay.dev/gpu-milli   0 cards   2 cards     0.5 cards   0.5 cards   1
└─ train                    inlay.dev/gpu-milli   4 cards   16 cards    7.5 cards   7.5 cards   2
`, drawn(t, "", quotas...))
	require.Equal(t, 3, strings.Count(drawn(t, "train", quotas...), "\n"))

	_, err := build(quotas, "trian")
	require.EqualError(t, err, `there is no quota "trian"; did you mean "train"?`)
	require.Equal(t, "\nThe cluster has no quotas.\n", drawn(t, ""))
}

func TestBrokenQuotasAreDrawnOnceWithTheirCause(t *testing.T) {
	twin := ElasticQuota("fine", "", "")
	twin.Namespace = "later"
	require.Equal(t, `
QUOTA               RESOURCE   MIN   MAX   RUNTIME   USED   WAITING
fine                "a\tb"     0     1     0         0      0
b (broken)          -          -     -     -         -      0
├─ a (broken)       -          -     -     -         -      0
└─ c (broken)       -          -     -     -         -      0
orphan (broken)     -          -     -     -         -      0
└─ child (broken)   -          -     -     -         -      0
fine (broken)       -          -     -     -         -      0

fine: annotation quota.scheduling.koordinator.sh/shared-weight gives "cpu" as "x"; write a quantity of 0 or more, such as "4" or "8Gi"
b is broken: the parents of quota b form a cycle: b -> c -> b
orphan is broken: the parent of quota orphan is gone, which does not exist
fine is broken: the quota fine in namespace later is ignored, because an older one in default has its name
`, drawn(t, "", twin, withTab(ElasticQuota("fine", "", "cpu=1", `shared-weight: {"cpu":"x"}`)),
		ElasticQuota("a", "", "", "parent=b"), ElasticQuota("b", "", "", "parent=c"), ElasticQuota("c", "", "", "parent=b"),
		ElasticQuota("orphan", "", "", "parent=gone"), ElasticQuota("child", "", "", "parent=orphan")))
}

func withTab(q *elasticquota.ElasticQuota) *elasticquota.ElasticQuota {
	q.Spec.Max["a\tb"] = q.Spec.Max["cpu"]
	delete(q.Spec.Max, "cpu")
	return q
}
