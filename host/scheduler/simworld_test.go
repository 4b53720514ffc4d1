package scheduler

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	simGrace = 30 * time.Second
	jobLabel = "job"
)

// A simJob is a controller that keeps its pods in being until they have run together for long enough.
type simJob struct {
	name, quota string
	// model is "" for a job that takes any.
	model    string
	priority int32
	members  int
	// With no cards, a member wants a quarter of one.
	cards     int
	protected bool
	// With claims each pod has one from a template, unless the job shares the one of its size with others.
	claims, shares bool
	// A job of one pod may have a controller that Inlay knows, and consent to moves.
	owned, movable bool
	runs           time.Duration
	// Its pods take so long to stop, which may be far beyond their grace period.
	stops time.Duration

	made int
	// whole is since when all its pods have been bound.
	whole time.Time
}

// A world is everything around a scheduler: users, controllers, kubelets, and an API server that fails at times.
type world struct {
	*rig
	random *rand.Rand
	audit  *simAudit
	nodes  []*corev1.Node
	jobs   []*simJob
	made   int
	// A crowded round has a long line of jobs of all sizes. The others have mostly small and short ones, which take less time.
	crowded bool
	// failing is how many of a hundred writes fail. All do once the scheduler has made lastWrites more, unless that is negative.
	failing, lastWrites int
	// A write's fate is drawn apart from the rest, since their number is the scheduler's choice.
	fate *rand.Rand
	// dra is nil in a world without it.
	dra *worldClaims
	// models is nil in a cluster of one model.
	models *rand.Rand
}

func newWorld(t *testing.T, seed uint64) *world {
	t.Helper()
	w := &world{rig: newRig(t).virtual(), random: rand.New(rand.NewPCG(seed, 1)), fate: rand.New(rand.NewPCG(seed, 2)), lastWrites: -1}
	w.options.CustomResources, w.options.NoQuotaStatus, w.options.NoEvents = w.client.Dynamic(), true, false
	w.options.MoveRate = new(simMoveRate)
	if seed%2 == 0 {
		w.models = rand.New(rand.NewPCG(seed, 3))
	}
	for i := range 3 + w.random.IntN(6) {
		w.nodes = append(w.nodes, Node(fmt.Sprint("n", i), w.modelOfNode(i), 2<<w.random.IntN(3)))
	}
	w.useDRA(seed)
	w.audit = newSimAudit(w.rig, w.nodes)
	w.events = w.audit
	for _, node := range w.nodes {
		w.toggle(node, false)
	}
	for i := range 3 {
		w.createCustom(elasticquota.Resource, w.quota(fmt.Sprint("q", i)))
	}
	w.client.AroundBind = func(_ *corev1.Binding, apply func() error) error { return w.uncertainly(apply) }
	w.client.BeforeEvict = func(eviction *policyv1.Eviction) error {
		err := w.write()
		if err == nil {
			w.audit.evicting(eviction)
		}
		return err
	}
	w.client.BeforePatchStatus = func(string) error { return w.write() }
	return w
}

func (w *world) write() error {
	if w.lastWrites != 0 && w.fate.IntN(100) >= w.failing {
		w.lastWrites = max(-1, w.lastWrites-1)
		return nil
	}
	w.audit.lastFailure = w.clock.Now()
	return errors.New("the API server is away")
}

// quota keeps the sum of the mins within the cluster's cards.
func (w *world) quota(name string) *elasticquota.ElasticQuota {
	total := 0
	for _, node := range w.nodes {
		total += cardsOf(node)
	}
	least := w.random.IntN(total/3 + 1)
	return w.withModel(cards(name, least, least+1+w.random.IntN(total)))
}

// play goes through rounds of turmoil, calm and draining, until the first violation.
func (w *world) play(rounds int) {
	w.start()
	defer func() { w.stop() }()
	for round := range rounds {
		w.crowded = round%5 == 0
		for range 500 {
			w.step(time.Duration(w.random.IntN(20_000))*time.Millisecond, w.disturb)
		}
		// Nothing comes or ends now, so there is no cause for evictions to go on.
		w.failing, w.audit.calm = 0, map[[2]string]bool{}
		for range 40 {
			w.step(15*time.Second, nil)
		}
		w.audit.calm = nil
		for idle := 0; idle < 30 && len(w.jobs) > 0; idle++ {
			if w.step(20*time.Second, w.finish); w.audit.busy() {
				idle = 0
			}
		}
		for _, job := range w.jobs {
			w.audit.leftOver(job.name)
		}
		w.audit.byUser(func() { w.end(func(*simJob) bool { return true }) })
	}
}

func (w *world) step(d time.Duration, change func()) {
	if w.audit.violation() != "" {
		w.jobs = nil
		return
	}
	w.pass(d)
	w.audit.check()
	w.audit.byUser(func() {
		if change != nil {
			change()
		}
		w.control()
	})
	w.settle()
	w.audit.check()
	if w.lastWrites >= 0 {
		w.stop()
		w.clock.SetTime(w.clock.Now().Add(15 * time.Second))
		w.audit.note("a new scheduler leads")
		w.lastWrites, w.audit.lastFailure = -1, w.clock.Now()
		w.start()
	}
}

func (w *world) disturb() {
	w.finish()
	// Users give up, or the line would fill with jobs that cannot run.
	w.end(func(job *simJob) bool { return job.whole.IsZero() && w.random.IntN(40) == 0 })
	for n := w.random.IntN(40); n > 0 && len(w.jobs) < 4*len(w.nodes); n-- {
		w.submitJob()
	}
	switch n := w.random.IntN(300); {
	case n < 6:
		q := w.quota(fmt.Sprint("q", w.random.IntN(3)))
		patch, err := json.Marshal(map[string]elasticquota.Spec{"spec": q.Spec})
		require.NoError(w.t, err)
		w.patchCustom(elasticquota.Resource, q.Namespace, q.Name, string(patch))
	case n < 14:
		w.toggle(w.nodes[w.random.IntN(len(w.nodes))], n < 10)
	case n < 24:
		w.failing = []int{0, 0, 0, 30}[w.random.IntN(4)]
	case n < 25 && w.random.IntN(3) == 0: // Seldom, since loading the plugins takes as long as a thousand steps.
		w.lastWrites = w.random.IntN(4)
	}
}

// toggle brings a node back, or takes it away with its pods.
func (w *world) toggle(node *corev1.Node, mayGo bool) {
	if w.audit.nodes[node.Name] == 0 {
		w.addNode(node)
		w.setSlice(node.Name, true)
	} else if mayGo {
		w.setSlice(node.Name, false)
		require.NoError(w.t, w.client.CoreV1().Nodes().Delete(w.t.Context(), node.Name, metav1.DeleteOptions{}))
		for _, pod := range slices.Clone(w.audit.pods) {
			if pod.Spec.NodeName == node.Name {
				w.remove(pod.Name)
			}
		}
	}
}

func (w *world) submitJob() {
	pick := func(values ...int) int { return values[w.random.IntN(len(values))] }
	w.made++
	job := &simJob{
		name: fmt.Sprint("j", w.made), quota: fmt.Sprint("q", w.random.IntN(3)), priority: int32(pick(0, 0, 0, 1, 2)), members: pick(1, 1, 1, 1, 2, 3, 5),
		cards: pick(0, 1, 1, 1, 1, 2, 2, 4, 8), protected: w.random.IntN(15) == 0, runs: time.Duration(pick(1, 1, 5, 10, 20, 200)) * time.Second,
		stops: time.Duration(pick(0, 0, 0, 5, 5, 5, 20, 20, 29, 600)) * time.Second,
	}
	job.owned, job.movable, job.model = w.made%7 > 0, w.made%4 > 0, w.modelOfJob()
	if !w.crowded && w.random.IntN(100) > 0 {
		job.members, job.cards, job.runs, job.protected = pick(1, 1, 2, 3), 0, 0, false
	}
	w.dra.chooseClaim(job)
	w.jobs, w.audit.jobs[job.name] = append(w.jobs, job), job
}

func (w *world) finish() {
	w.end(func(job *simJob) bool { return !job.whole.IsZero() && w.clock.Since(job.whole) >= job.runs })
}

func (w *world) end(ends func(*simJob) bool) {
	staying := w.audit.staying()
	w.jobs = slices.DeleteFunc(w.jobs, func(job *simJob) bool {
		ended := ends(job)
		for i := 0; ended && i < len(staying[job.name]); i++ {
			w.remove(staying[job.name][i].Name)
		}
		return ended
	})
}

// control does the work of the kubelets and the jobs' controllers.
func (w *world) control() {
	w.dra.control(w.clock.Now())
	for _, pod := range slices.Clone(w.audit.pods) {
		if pod.DeletionTimestamp != nil && w.clock.Since(pod.DeletionTimestamp.Add(-simGrace)) >= w.audit.jobOf(pod).stops {
			w.remove(pod.Name)
		}
	}
	staying := w.audit.staying()
	for _, job := range w.jobs {
		if countBound(staying[job.name]) < job.members {
			job.whole = time.Time{}
		} else if job.whole.IsZero() {
			job.whole = w.clock.Now()
		}
		for range job.members - len(staying[job.name]) {
			w.create(job.pod())
		}
	}
}

func (job *simJob) pod() *corev1.Pod {
	want := GPU(int64(job.cards), 0, -1)
	if job.cards == 0 {
		want = GPU(1, 0, 0).With("nvidia.com/gpumem-percentage", "25")
	}
	job.made++
	pod := PodOfQuota(job.quota, fmt.Sprint(job.name, "-", job.made), want)
	pod.Labels[jobLabel], pod.Labels[elasticquota.PreemptibleLabel] = job.name, fmt.Sprint(!job.protected)
	pod.Spec.Priority, pod.Spec.TerminationGracePeriodSeconds = &job.priority, new(int64(simGrace.Seconds()))
	job.askByClaim(pod)
	if job.members > 1 {
		annotated(pod, podgroup.NameKey, job.name, podgroup.MinKey, fmt.Sprint(job.members))
	} else if job.owned {
		ownedBy("apps/v1", "ReplicaSet", job.name)(pod)
	}
	job.nameModel(pod)
	if job.movable {
		consenting(pod)
	}
	return pod
}
