package workloadhook

import (
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// maxExecLabel is Kueue's limit on a Job, in seconds.
const maxExecLabel = "kueue.x-k8s.io/max-exec-time-seconds"

// jobRunTime returns the shorter of a Job's limits as its pods would state it, or "" if it has none.
func jobRunTime(d *document) string {
	const mostSeconds = 1 << 32
	labelled, _ := strconv.ParseInt(d.Metadata.Labels[maxExecLabel], 10, 64) // What is no number limits nothing.
	limits := slices.DeleteFunc([]int64{labelled, ptr.Deref(d.Spec.ActiveDeadlineSeconds, 0)}, func(seconds int64) bool { return seconds < 1 })
	if len(limits) == 0 {
		return ""
	}
	return (time.Duration(min(slices.Min(limits), mostSeconds)) * time.Second).String()
}

// setRunTime hands a workload's limit to its pods, which do not carry it otherwise. It does so for any whose pods Inlay
// will place, managed or not.
func (c *Checker) setRunTime(w, old *workload) {
	if w.DeletionTimestamp != nil || old != nil && old.frozen {
		return
	}
	for _, p := range w.parts {
		stated, has := p.Pod.Annotations[podgroup.RunTimeKey]
		was := old.counterpart(p)
		written := was != nil && old.runTime != "" && was.Pod.Annotations[podgroup.RunTimeKey] == old.runTime
		switch {
		case has && (!written || stated != old.runTime): // It is the user's own.
		case was != nil && !written && w.runTime == old.runTime:
		case w.runTime == "":
			delete(p.Pod.Annotations, podgroup.RunTimeKey)
		case c.willPlace(w, p):
			metav1.SetMetaDataAnnotation(&p.Pod.ObjectMeta, podgroup.RunTimeKey, w.runTime)
		}
	}
}

func (c *Checker) willPlace(w *workload, p *part) bool {
	return c.Rules.Serves(p.Pod) || c.Rules.MayTake(p.Pod) &&
		(c.wants(w) || c.Rules.QuotaPods || !c.Rules.KeepDefault && c.hasCards(p))
}
