package scheduler

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/reservation"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
)

// The ways to break the five invariants of docs/architecture.md.
const (
	overfilled     = "overfilled"
	partlyBound    = "partly bound"
	wronglyEvicted = "wrongly evicted"
	wronglyMoved   = "wrongly moved"
	endlessWait    = "endless wait"
	idleRoom       = "idle room"
)

// A simAudit follows the API's objects and events. Of the scheduler it asks only which room is kept.
type simAudit struct {
	rig   *rig
	cards *audit.Auditor
	jobs  map[string]*simJob
	auditedClaims
	// pods are in the order of their creation, nodes has the number of each one's cards, and quotas each one's min and max.
	pods   []*corev1.Pod
	nodes  map[string]int
	quotas map[string][2]int
	// products has each node's model, and h100Quotas each quota's min and max of H100s.
	products       map[string]string
	h100Quotas     map[string][2]int
	reclaimedH100s int

	history               []string
	placements, evictions int
	moves                 []*simMove
	nodeChanges           int
	found                 string
	userActs              bool
	lastFailure           time.Time
	// calm, unless nil, holds who has evicted whom since the users last did anything.
	calm map[[2]string]bool

	// These jobs have begun to start, or have had others evicted, since the last check. started is at the same instant.
	started     map[string]time.Time
	gaining     sets.Set[string]
	partly, fit map[string]time.Time
}

func newSimAudit(r *rig, nodes []*corev1.Node) *simAudit {
	a := &simAudit{
		rig: r, cards: audit.New(nodes, true), jobs: map[string]*simJob{}, nodes: map[string]int{}, quotas: map[string][2]int{},
		started: map[string]time.Time{}, gaining: sets.New[string](), products: map[string]string{}, h100Quotas: map[string][2]int{},
	}
	r.client.Follow(r.t.Context(), corev1.SchemeGroupVersion.WithResource("pods"), func(o runtime.Object, deleted bool) { a.setPod(o.(*corev1.Pod), deleted) })
	r.client.Follow(r.t.Context(), corev1.SchemeGroupVersion.WithResource("nodes"), func(o runtime.Object, deleted bool) {
		node := o.(*corev1.Node)
		a.nodes[node.Name], a.products[node.Name] = cardsOf(node), node.Labels[productLabel]
		a.nodeChanges++
		a.note("node %s of %d %s, deleted: %t", node.Name, cardsOf(node), a.products[node.Name], deleted)
		if deleted {
			delete(a.nodes, node.Name)
		}
	})
	r.client.Follow(r.t.Context(), elasticquota.Resource, func(o runtime.Object, _ bool) {
		var q elasticquota.ElasticQuota
		require.NoError(r.t, runtime.DefaultUnstructuredConverter.FromUnstructured(o.(*unstructured.Unstructured).Object, &q))
		a.quotas[q.Name] = [2]int{int(amount(q.Spec.Min, milli)), int(amount(q.Spec.Max, milli))}
		a.h100Quotas[q.Name] = h100Terms(&q)
		a.note("quota %s %v, of H100s %v", q.Name, a.quotas[q.Name], a.h100Quotas[q.Name])
	})
	a.followClaims()
	return a
}

func cardsOf(node *corev1.Node) int {
	return strings.Count(node.Annotations["hami.io/node-nvidia-register"], `"id"`) + draCardsOf(node)
}

func (a *simAudit) note(format string, args ...any) {
	line := a.rig.clock.Now().Format("15:04:05.000 ") + fmt.Sprintf(format, args...)
	a.history = append(a.history, line)
	if *simTrace {
		fmt.Println(line)
	}
}

func (a *simAudit) report(invariant, format string, args ...any) {
	if a.found == "" {
		a.note(format, args...)
		a.found = invariant + " at " + a.history[len(a.history)-1]
	}
}

func (a *simAudit) violation() string { return a.found }

func (a *simAudit) byUser(act func()) {
	a.userActs = true
	act()
	a.userActs = false
}

func (a *simAudit) jobOf(pod *corev1.Pod) *simJob { return a.jobs[pod.Labels[jobLabel]] }

// staying returns each job's pods that are not terminating.
func (a *simAudit) staying() map[string][]*corev1.Pod {
	pods := map[string][]*corev1.Pod{}
	for _, pod := range a.pods {
		if pod.DeletionTimestamp == nil {
			pods[pod.Labels[jobLabel]] = append(pods[pod.Labels[jobLabel]], pod)
		}
	}
	return pods
}

func countBound(pods []*corev1.Pod) (n int) {
	for _, pod := range pods {
		if pod.Spec.NodeName != "" {
			n++
		}
	}
	return n
}

func (a *simAudit) busy() bool { return countBound(a.pods) > 0 }

func (job *simJob) milli() int { return max(250, 1000*job.cards) }

// used adds up what the bound pods of a quota hold, leaving out those that are gone.
func (a *simAudit) used(quota string, gone func(*corev1.Pod) bool) (used int) {
	for _, pod := range a.pods {
		if job := a.jobOf(pod); job.quota == quota && pod.Spec.NodeName != "" && !gone(pod) {
			used += a.cost(pod)
		}
	}
	return used
}

func nobody(*corev1.Pod) bool     { return false }
func leaves(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// room counts how many more members of a job the nodes have whole cards for.
func (a *simAudit) room(job *simJob, nodes map[string]int, gone func(*corev1.Pod) bool) (members int) {
	taken := map[string]int{}
	for _, pod := range a.pods {
		for row := range strings.SplitSeq(pod.Annotations[nvidiaKey], ":") {
			if id, _, isCard := strings.Cut(row, ","); isCard && !gone(pod) && taken[pod.Spec.NodeName+id] == 0 {
				taken[pod.Spec.NodeName+id]++
				taken[pod.Spec.NodeName]++
			}
		}
	}
	claims := a.needsDRA(job)
	for _, node := range a.claimedCards(gone) {
		taken[node]++
	}
	for name, cards := range nodes {
		if (job.model == "" || a.has(name, job.model)) && (!claims || a.draNodes.Has(name)) {
			members += (cards - taken[name]) * 1000 / job.milli()
		}
	}
	if job.shares && (members > 0 || a.allocated[job.claimName()] != nil) {
		return job.members
	}
	return members
}

func (a *simAudit) setPod(pod *corev1.Pod, deleted bool) {
	job, i := a.jobOf(pod), slices.IndexFunc(a.pods, func(p *corev1.Pod) bool { return p.UID == pod.UID })
	a.cards.Observe(pod, deleted)
	if len(a.cards.Violations) > 0 {
		a.report(overfilled, "%s", a.cards.Violations[0])
	}
	if i < 0 {
		a.pods = append(a.pods, pod)
		a.note("%s comes: %s, priority %d, %d x %d %s, protected: %t", pod.Name, job.quota, job.priority, job.members, job.milli(), job.model, job.protected)
		return
	}
	old := a.pods[i]
	switch {
	case !a.userActs && !leaves(old) && (deleted || leaves(pod)):
		a.evictions++
		a.note("%s is evicted", pod.Name)
	case deleted:
		a.note("%s is gone", pod.Name)
	case old.Spec.NodeName != pod.Spec.NodeName:
		a.placements++
		a.note("%s is bound to %s %s", pod.Name, pod.Spec.NodeName, pod.Annotations[nvidiaKey])
		if countBound(a.staying()[job.name]) == 0 {
			a.started[job.name] = a.rig.clock.Now()
		}
		a.checkModel(job, pod)
		if used := a.used(job.quota, nobody) + a.cost(pod); a.cost(pod) > 0 && used > a.quotas[job.quota][1] {
			a.report(overfilled, "%s takes %s to %d", pod.Name, job.quota, used)
		}
	case *simTrace && message(old) != message(pod):
		a.note("%s waits: %s", pod.Name, message(pod))
	}
	a.pods[i] = pod
	if deleted {
		a.pods = slices.Delete(a.pods, i, i+1)
	}
}

var beneficiary = regexp.MustCompile(`^(Preempted by|Evicted so that .*, for|Moved to .* for) \w+ default/(j\d+)`)

func (a *simAudit) WithLogger(klog.Logger) events.EventRecorderLogger { return a }

// Eventf checks an eviction that has just been made.
func (a *simAudit) Eventf(object, _ runtime.Object, _, _, action, format string, args ...any) {
	if action != "Evict" {
		return
	}
	match := beneficiary.FindStringSubmatch(fmt.Sprintf(format, args...))
	if match == nil {
		return
	}
	pod := object.(*corev1.Pod)
	loser, winner, preempted := a.jobOf(pod), a.jobs[match[2]], match[1] == "Preempted by"
	a.note("%s %s", match[1], winner.name)
	if strings.HasPrefix(match[1], "Evicted") {
		a.checkReclaim(loser, pod)
	}
	switch {
	case loser.protected:
		a.report(wronglyEvicted, "%s is protected", pod.Name)
	case preempted && (loser.quota != winner.quota || loser.priority >= winner.priority):
		a.report(wronglyEvicted, "%s may not preempt %s", winner.name, pod.Name)
	case a.calm[[2]string{loser.name, winner.name}]:
		a.report(wronglyEvicted, "%s and %s evict each other in turn", winner.name, loser.name)
	case a.calm != nil:
		a.calm[[2]string{winner.name, loser.name}] = true
	}
	a.gaining.Insert(winner.name)
}

// check is for when the scheduler has done all that it would for now.
func (a *simAudit) check() {
	// A group is let go after a minute, unless it is waiting for victims. A failed write is tried again within 16 s.
	const longestPartly, longestIdle, longestStop = 5 * time.Minute, 20 * time.Second, simGrace + time.Minute
	now, staying, partly, fit := a.rig.clock.Now(), a.staying(), map[string]time.Time{}, map[string]time.Time{}
	lasts := func(was, is map[string]time.Time, name string) time.Duration {
		is[name] = now
		if since, known := was[name]; known {
			is[name] = since
		}
		return min(now.Sub(is[name]), now.Sub(a.lastFailure))
	}
	awaited := a.releasing() || slices.ContainsFunc(a.pods, func(pod *corev1.Pod) bool {
		return leaves(pod) && now.Sub(pod.DeletionTimestamp.Add(-simGrace)) <= longestStop+longestIdle
	})
	for _, name := range slices.Sorted(maps.Keys(staying)) {
		job, bound := a.jobs[name], countBound(staying[name])
		missing := job.members - bound
		if missing == 0 {
			continue
		}
		if at, started := a.started[name]; bound > 0 && (started && a.lastFailure.Before(at) && !a.lost(name) || lasts(a.partly, partly, name) > longestPartly) {
			a.report(partlyBound, "%s has %d of %d pods", name, bound, job.members)
		}
		if a.gaining.Has(name) && now.Sub(a.lastFailure) > longestIdle && job.cards > 0 && a.room(job, a.nodes, leaves) < missing && a.kept(name) && !a.outranked(job) {
			a.report(wronglyEvicted, "%s does not fit without its victims", name)
		}
		if len(staying[name]) < job.members {
			continue
		}
		oldest := staying[name][slices.IndexFunc(staying[name], func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })]
		if says := message(oldest); !awaited && awaitsVictims(says) && lasts(a.fit, fit, name+" awaits") > longestIdle {
			a.report(endlessWait, "%s still says: %s", name, says)
		}
		if a.mayStart(job, missing, staying) && lasts(a.fit, fit, name) > longestIdle {
			a.report(idleRoom, "%s fits, but says: %s", name, message(oldest))
		}
	}
	a.checkMoves(staying)
	a.checkClaims()
	a.partly, a.fit = partly, fit
	clear(a.started)
	clear(a.gaining)
}

func awaitsVictims(message string) bool {
	return slices.ContainsFunc([]string{": evicting ", "pods that are ending", "taking back", "to gather free cards"}, func(words string) bool {
		return strings.Contains(message, words)
	})
}

// lost reports whether a job has a pod that is terminating.
func (a *simAudit) lost(name string) bool {
	return slices.ContainsFunc(a.pods, func(pod *corev1.Pod) bool { return pod.Labels[jobLabel] == name && leaves(pod) })
}

// outranked reports whether a more important job has just started. Room is not kept from such a one.
func (a *simAudit) outranked(job *simJob) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(a.started)), func(name string) bool { return a.jobs[name].priority > job.priority })
}

// kept reports whether a job is waiting for its victims.
func (a *simAudit) kept(name string) bool {
	return slices.ContainsFunc(a.staying()[name], func(pod *corev1.Pod) bool { return awaitsVictims(message(pod)) })
}

// mayStart reports whether a job's missing members surely fit, in room that is free, not kept and within their quota. That
// is so below a min, and while no other quota has a waiting pod, up to its max or what they leave. Kept room counts as used.
func (a *simAudit) mayStart(job *simJob, missing int, staying map[string][]*corev1.Pod) bool {
	// A shared claim that is allocated has one node, and may be about to lose it.
	if job.shares && a.allocated[job.claimName()] != nil {
		return false
	}
	nodes, asker := maps.Clone(a.nodes), reservation.Owner{Priority: -1, Quota: job.quota}
	maps.DeleteFunc(nodes, func(name string, _ int) bool {
		pods, _ := a.rig.core.Reservations.On(name, asker)
		return len(pods) > 0
	})
	more := missing*job.milli() + a.unpaid()
	for _, room := range a.rig.core.Reservations.InQuota(asker) {
		more += int(room.Cost.Milli)
	}
	total, mins, wanted, wantedH100 := 0, 0, more+a.used(job.quota, nobody), more+a.usedH100(job.quota)
	for _, cards := range a.nodes {
		total += 1000 * cards
	}
	left := total
	for name, limits := range a.quotas {
		mins += limits[0]
		if name != job.quota {
			left -= a.used(name, nobody)
		}
	}
	alone := true
	for name, pods := range staying {
		alone = alone && (a.jobs[name].quota == job.quota || countBound(pods) == len(pods))
	}
	guaranteed := wanted <= a.quotas[job.quota][0] && mins <= total
	borrows := alone && !job.protected && wanted <= min(a.quotas[job.quota][1], left)
	if (guaranteed || borrows) && a.room(job, a.nodesWith("T4", nodes), nobody) >= missing {
		return true
	}
	total, mins, left = a.h100s(job.quota)
	terms := a.h100Quotas[job.quota]
	guaranteed = wantedH100 <= terms[0] && mins <= total && !job.protected && wanted <= a.quotas[job.quota][1]
	return (guaranteed || borrows && wantedH100 <= min(terms[1], left)) && a.room(job, a.nodesWith("H100", nodes), nobody) >= missing
}

// leftOver is for a job that has not started though the cluster has long been empty.
func (a *simAudit) leftOver(name string) {
	job := a.jobs[name]
	room := a.room(job, a.nodesWith("T4", a.nodes), nobody) + min(a.room(job, a.nodesWith("H100", a.nodes), nobody), a.h100Quotas[job.quota][1]/job.milli())
	if !job.protected && job.members*job.milli() <= a.quotas[job.quota][1] && room >= job.members {
		a.report(endlessWait, "%s never ran: %s", name, message(a.staying()[name][0]))
	}
}
