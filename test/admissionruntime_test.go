package test

import (
	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func statedRunTimes(r *admissionRig) {
	const deadline, maxExec = "/spec/activeDeadlineSeconds", "kueue.x-k8s.io/max-exec-time-seconds="
	stated := func(a *answer) string { return templatesOf(r.quiet(a))[0].Annotations[podgroup.RunTimeKey] }
	stating := func(text string) string { return "{" + podgroup.RunTimeKey + ": " + text + "}" }
	job := func(want Want, marks ...string) *manifest { return workloadOf("Job", "timed", want, marks...) }
	for _, c := range []struct {
		name string
		job  *manifest
		want string
	}{
		{"a deadline", edited(job(oneCard), deadline, "5400"), "1h30m0s"},
		{"Kueue's label", job(oneCard, maxExec+"60"), "1m0s"},
		{"the shorter of both", edited(job(Want{}, managed, maxExec+"90"), deadline, "30"), "30s"},
		{"the longest deadline", edited(job(oneCard), deadline, "9223372036854775807"), "1193046h28m16s"},
		{"a label that is no number", job(oneCard, maxExec+"soon"), ""},
		{"the template's own", edited(job(oneCard), deadline, "5400", "WORKER/metadata", "{annotations: "+stating("5m")+"}"), "5m"},
		{"another scheduler's", edited(job(oneCard), deadline, "5400", "WORKER/spec/schedulerName", "volcano"), ""},
		{"the default scheduler's", edited(job(Want{}), deadline, "5400"), ""},
	} {
		require.Equal(r, c.want, stated(r.try(c.job)), c.name)
	}

	resting := r.create(edited(job(oneCard), deadline, "60", "/spec/suspend", "true"))
	require.Equal(r, "2m0s", stated(r.patch(resting, "{spec: {activeDeadlineSeconds: 120}}")))
	require.Empty(r, stated(r.patch(resting, "{spec: {activeDeadlineSeconds: null}}")))
	require.Equal(r, "10m0s", stated(r.patch(resting, "{spec: {activeDeadlineSeconds: 600, suspend: false}}")))
	require.Equal(r, "10m0s", stated(r.patch(resting, "{spec: {activeDeadlineSeconds: 900}}")), "a running Job's template cannot change")
	r.quiet(r.remove(resting))

	const malformed = `annotation inlay.dev/run-time is "2 days"`
	r.refused(malformed, r.try(podOf("p", oneCard, podgroup.RunTimeKey+": 2 days")))
	r.refused(malformed, r.try(edited(podOf("p", Want{}, podgroup.RunTimeKey+": 2 days"), "/spec/schedulerName", "inlay")))
	r.refused(malformed, r.try(edited(job(oneCard), "WORKER/metadata", "{annotations: "+stating("2 days")+"}")))
	r.quiet(r.try(podOf("p", oneCard, podgroup.RunTimeKey+": 48h")))

	quota := r.quota(ElasticQuota("shielded", "", "cpu=1"))
	shield := func(text string) *answer {
		return r.patch(quota, "{metadata: {annotations: {"+elasticquota.MinRuntimeKey+": "+text+"}}}")
	}
	r.refused(`annotation inlay.dev/min-runtime is "ten"`, shield("ten"))
	r.quiet(shield("10m"))
	r.quiet(r.remove(quota))
}
