package scheduler

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// closed returns a quota of another namespace, with a list.
func closed(name, namespaces string) *elasticquota.ElasticQuota {
	q := cards(name, 1, 2, "namespaces: "+namespaces)
	q.Namespace = "admin"
	return q
}

func TestAPodWaitsUntilItMayUseTheQuotaThatItNames(t *testing.T) {
	r := newRig(t, Node("n", "T4", 8)).withQuotas(closed("theirs", `["other"]`), cards("open", 0, 1)).start()
	r.refused(card("theirs", "intruder", 0), "quota theirs does not take pods of namespace default")
	r.refused(card(elasticquota.System, "pretender", 0), "only the pods of system namespaces")
	r.refused(card("opne", "mistyped", 0), "names quota opne, which does not exist")
	r.refused(card("later", "early", 0), "names quota later, which does not exist")
	for name, summary := range r.summaries() {
		require.Zero(t, amount(summary.Request, milli), "no quota's share grows for them, but that of %s did", name)
	}

	r.update("mistyped", func(pod *corev1.Pod) { pod.Labels[elasticquota.NameLabel] = "open" })
	r.bound("mistyped")
	r.createCustom(elasticquota.Resource, closed("later", `["other"]`))
	r.eventually("the new reason", func() bool { return strings.Contains(message(r.pod("early")), "quota later does not take") })
	r.patchCustom(elasticquota.Resource, "admin", "theirs", `{"metadata":{"annotations":{"`+elasticquota.NamespacesKey+`":"[\"default\"]"}}}`)
	r.bound("intruder")
	require.EqualValues(t, 1000, amount(r.summaries()["theirs"].Used, milli))
}

func TestAPodThatPassedTheSchedulerByIsChargedToItsOwnNamespace(t *testing.T) {
	r := newRig(t, Node("n", "T4", 4)).withQuotas(closed("theirs", `["other"]`), closed("ours", `["default"]`))
	r.create(holding(card("theirs", "a", 0), "n", "", ""), holding(card("gone", "b", 0), "n", "", ""))
	r.start().refused(card("", "third", 0), "Insufficient quotas, quotaName: ours")
	require.Zero(t, amount(r.summaries()["theirs"].Used, milli))
}

func TestAGroupDoesNotRunOnAQuotaThatItMayNotUse(t *testing.T) {
	r := newRig(t, Node("n", "T4", 4)).withQuotas(closed("theirs", `["other"]`)).start()
	for _, name := range []string{"a", "b"} {
		r.create(annotated(card("theirs", name, 0), "gang.scheduling.koordinator.sh/name", "g", "gang.scheduling.koordinator.sh/min-available", "2"))
	}
	r.eventually("the refusal", func() bool { return strings.Contains(message(r.pod("b")), "does not take pods of namespace default") })
	r.patchCustom(elasticquota.Resource, "admin", "theirs", `{"metadata":{"annotations":null}}`)
	r.bound("a")
	r.bound("b")
}

func TestAQuotaWithAMistypedLimitAdmitsNothingUntilItIsMended(t *testing.T) {
	r := newRig(t, Node("n", "T4", 2)).withQuotas(ElasticQuota("q", "", "inlay.dev/gpu-mili=1k"))
	r.options.NoEvents = false
	r.start().refused(card("q", "p", 0), `"inlay.dev/gpu-mili" is no resource`)
	r.awaitEvent("InvalidQuota", "did you mean inlay.dev/gpu-milli?")
	r.patchCustom(elasticquota.Resource, "default", "q", `{"spec":{"max":{"inlay.dev/gpu-mili":null,"`+milli+`":"1k"}}}`)
	r.bound("p")
}

func TestAShareWrittenAsAnAnnotationGetsNoWholeCard(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1)).start()
	r.refused(annotated(Pod("wrong", GPU(1, 0, -1)), "nvidia.com/gpumem", "3000"), "nvidia.com/gpumem is a resource, and limits nothing as an annotation")
	r.placed(annotated(Pod("both", GPU(1, 3000, -1)), "nvidia.com/gpumem", "3000"))
}

func TestAPodWhoseQuotaIsChangedBeforeItsBindingIsAdmittedAgain(t *testing.T) {
	r := newRig(t, hamiNode("n")).withQuotas(cards("open", 0, 9), cards("full", 0, 0)).start()
	r.placed(PodOfQuota("open", "first", GPU(1, 1000, 0)))
	// The node takes one pod at a time, so this one has been admitted and is not yet bound.
	r.create(PodOfQuota("open", "second", GPU(1, 1000, 0)))
	r.eventually("it is admitted", func() bool { return r.held() == 2 })
	r.update("second", func(pod *corev1.Pod) { pod.Labels[elasticquota.NameLabel] = "full" })
	r.eventually("the scheduler has seen that", func() (seen bool) {
		r.onLoop(func() { seen = r.core.Latest[r.pod("second").UID].Labels[elasticquota.NameLabel] == "full" })
		return seen
	})
	r.update("first", served)
	r.annotate("n", hami.LockKey, "")
	r.eventually("it is refused", func() bool { return message(r.pod("second")) != "" })
	require.Empty(t, r.pod("second").Spec.NodeName)
}
