package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	// draCardsLabel has the number of cards in a node's slice.
	draCardsLabel = "dra-cards"
	t4MiB         = 15360
	// leakedClaim is an allocation that stays without a pod.
	leakedClaim = "leaked claim"
)

// worldClaims is the part of a world that uses DRA. Its draws are its own, so the rest is the same without it.
type worldClaims struct {
	random *rand.Rand
	slices map[string]*resourcev1.ResourceSlice
	// late is set while the claim controller is behind, and releases is what it has put off.
	late     bool
	releases []lateRelease
}

type lateRelease struct {
	at time.Time
	do func()
}

// useDRA has about half of the nodes serve their cards through DRA, in the worlds of odd seeds.
func (w *world) useDRA(seed uint64) {
	if seed%2 == 0 {
		return
	}
	w.dra = &worldClaims{random: rand.New(rand.NewPCG(seed, 3)), slices: map[string]*resourcev1.ResourceSlice{}}
	card, err := hal.FindCard("T4")
	require.NoError(w.t, err)
	for i, node := range w.nodes {
		if i > 0 && w.dra.random.IntN(2) == 0 {
			continue
		}
		w.dra.slices[node.Name], err = simnode.Spec{Name: node.Name, Card: card, Cards: cardsOf(node), DRA: true}.Slice(w.t.Context())
		require.NoError(w.t, err)
		w.nodes[i] = Node(node.Name, "", 0)
		w.nodes[i].Labels[draCardsLabel], w.nodes[i].Labels[productLabel] = fmt.Sprint(cardsOf(node)), products["T4"]
	}

	w.client.ServeDRA()
	ctx, api, create := w.t.Context(), w.client.ResourceV1(), metav1.CreateOptions{}
	for _, class := range simnode.Classes() {
		_, err := api.DeviceClasses().Create(ctx, class, create)
		require.NoError(w.t, err)
	}
	// Each size has a template, and a claim that any job may share.
	for _, cards := range []int{0, 1, 2, 4, 8} {
		amounts := map[resourcev1.QualifiedName]resource.Quantity{dra.Cores: dra.Count(100)}
		if cards == 0 {
			amounts = map[resourcev1.QualifiedName]resource.Quantity{dra.Memory: dra.MiB(t4MiB / 4)}
		}
		meta, spec := metav1.ObjectMeta{Name: fmt.Sprint("cards-", cards)}, resourcev1.ResourceClaimSpec{}
		spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{
			DeviceClassName: dra.Name, Count: int64(max(cards, 1)), Capacity: &resourcev1.CapacityRequirements{Requests: amounts},
		}}}
		_, err := api.ResourceClaimTemplates("default").Create(ctx, &resourcev1.ResourceClaimTemplate{ObjectMeta: meta, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: spec}}, create)
		require.NoError(w.t, err)
		_, err = api.ResourceClaims("default").Create(ctx, &resourcev1.ResourceClaim{ObjectMeta: meta, Spec: spec}, create)
		require.NoError(w.t, err)
	}
	w.client.AroundClaimWrite = func(_ memapi.Write, apply func() error) error { return w.uncertainly(apply) }
	w.client.AroundRelease = func(_ *resourcev1.ResourceClaim, release func()) {
		if !w.dra.late {
			release()
			return
		}
		w.dra.releases = append(w.dra.releases, lateRelease{w.clock.Now().Add(time.Duration(w.dra.random.IntN(30)) * time.Second), release})
	}
}

// uncertainly makes a write that may fail, before it takes effect or after.
func (w *world) uncertainly(apply func() error) error {
	err := w.write()
	if err == nil || w.lastWrites != 0 && w.fate.IntN(3) == 0 {
		return errors.Join(apply(), err)
	}
	return err
}

// setSlice follows a node that comes or goes.
func (w *world) setSlice(node string, present bool) {
	if w.dra == nil || w.dra.slices[node] == nil {
		return
	}
	var err error
	if api, slice := w.client.ResourceV1().ResourceSlices(), w.dra.slices[node]; present {
		_, err = api.Create(w.t.Context(), slice, metav1.CreateOptions{})
	} else {
		err = api.Delete(w.t.Context(), slice.Name, metav1.DeleteOptions{})
	}
	require.NoError(w.t, err)
}

// chooseClaim leaves most jobs written for HAMi, which run on both kinds of node.
func (c *worldClaims) chooseClaim(job *simJob) {
	if c != nil {
		n := c.random.IntN(10)
		job.claims, job.shares = n < 4, n == 0
	}
}

// control does the claim controller's late work.
func (c *worldClaims) control(now time.Time) {
	if c == nil {
		return
	}
	if c.random.IntN(20) == 0 {
		c.late = c.random.IntN(3) == 0
	}
	all := c.releases
	c.releases = nil
	for _, release := range all {
		if release.at.After(now) {
			c.releases = append(c.releases, release)
		} else {
			release.do()
		}
	}
}

func (job *simJob) claimName() string { return fmt.Sprint("cards-", job.cards) }

// askByClaim replaces a pod's resources, if its job has claims.
func (job *simJob) askByClaim(pod *corev1.Pod) {
	if !job.claims {
		return
	}
	claim := corev1.PodResourceClaim{Name: "gpu", ResourceClaimTemplateName: new(job.claimName())}
	if job.shares {
		claim.ResourceClaimName, claim.ResourceClaimTemplateName = claim.ResourceClaimTemplateName, nil
	}
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{claim}
	pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: claim.Name}}}
}

// auditedClaims is what a simAudit knows of DRA.
type auditedClaims struct {
	draNodes sets.Set[string]
	// allocated is by name. payers has the pod for which each was allocated, while that is its first.
	allocated map[string]*resourcev1.ResourceClaim
	payers    map[string]types.UID
	orphaned  map[string]time.Time
	// sharings counts the versions of claims that had several pods.
	sharings int
}

func draCardsOf(node *corev1.Node) int {
	cards, _ := strconv.Atoi(node.Labels[draCardsLabel])
	return cards
}

func (a *simAudit) followClaims() {
	a.auditedClaims = auditedClaims{draNodes: sets.New[string](), allocated: map[string]*resourcev1.ResourceClaim{}, payers: map[string]types.UID{}}
	ctx, api := a.rig.t.Context(), resourcev1.SchemeGroupVersion
	a.rig.client.Follow(ctx, api.WithResource("resourceslices"), func(o runtime.Object, _ bool) {
		slice := o.(*resourcev1.ResourceSlice)
		a.cards.AddSlices([]*resourcev1.ResourceSlice{slice})
		a.draNodes.Insert(*slice.Spec.NodeName)
	})
	a.rig.client.Follow(ctx, api.WithResource("resourceclaims"), func(o runtime.Object, deleted bool) { a.setClaim(o.(*resourcev1.ResourceClaim), deleted) })
}

func (a *simAudit) setClaim(claim *resourcev1.ResourceClaim, deleted bool) {
	a.cards.ObserveClaim(claim, deleted)
	was, consumers := a.allocated[claim.Name], claim.Status.ReservedFor
	if deleted || claim.Status.Allocation == nil {
		if was != nil {
			a.note("claim %s is cleared", claim.Name)
		}
		delete(a.allocated, claim.Name)
		delete(a.payers, claim.Name)
	} else {
		a.allocated[claim.Name] = claim
		if len(consumers) > 0 && was == nil {
			a.payers[claim.Name] = consumers[0].UID
		} else if len(consumers) == 0 || consumers[0].UID != a.payers[claim.Name] {
			delete(a.payers, claim.Name)
		}
		if len(consumers) > 1 {
			a.sharings++
		}
		var names []string
		for _, result := range claim.Status.Allocation.Devices.Results {
			names = append(names, result.Pool+"/"+result.Device)
		}
		for _, consumer := range consumers {
			names = append(names, consumer.Name)
		}
		a.note("claim %s has %v", claim.Name, names)
	}
	if len(a.cards.Violations) > 0 {
		a.report(overfilled, "%s", a.cards.Violations[0])
	}
}

// cost is what a bound pod surely counts for in its quota.
func (a *simAudit) cost(pod *corev1.Pod) int {
	job := a.jobOf(pod)
	if job.shares && a.payers[job.claimName()] != pod.UID {
		return 0
	}
	return job.milli()
}

// needsDRA is true too while a pod waits whose status names the claim of an attempt that failed.
func (a *simAudit) needsDRA(job *simJob) bool {
	return job.claims || slices.ContainsFunc(a.pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == "" && pod.Status.ExtendedResourceClaimStatus != nil && a.jobOf(pod) == job
	})
}

// podWith returns nil for a pod that is gone.
func (a *simAudit) podWith(uid types.UID) *corev1.Pod {
	if i := slices.IndexFunc(a.pods, func(pod *corev1.Pod) bool { return pod.UID == uid }); i >= 0 {
		return a.pods[i]
	}
	return nil
}

// unpaid adds up the claims that are in no bound pod's cost. Any quota may be charged for them.
func (a *simAudit) unpaid() (milli int) {
	for name, claim := range a.allocated {
		if pod := a.podWith(a.payers[name]); pod != nil && pod.Spec.NodeName != "" {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			memory := result.ConsumedCapacity[dra.Memory]
			milli += int(memory.Value()>>20) * 1000 / t4MiB
		}
	}
	return milli
}

// releasing reports whether the claim controller has yet to notice that a pod is gone.
func (a *simAudit) releasing() bool {
	for _, claim := range a.allocated {
		if slices.ContainsFunc(claim.Status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool { return a.podWith(r.UID) == nil }) {
			return true
		}
	}
	return false
}

// claimedCards returns the node of each card that claims hold, but for the claims whose pods are all gone.
func (a *simAudit) claimedCards(gone func(*corev1.Pod) bool) map[string]string {
	// To gone, a pod that has been deleted is one that leaves.
	deleted := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}}}
	nodes := map[string]string{}
	for _, claim := range a.allocated {
		stays := func(r resourcev1.ResourceClaimConsumerReference) bool {
			return !gone(cmp.Or(a.podWith(r.UID), deleted))
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if slices.ContainsFunc(claim.Status.ReservedFor, stays) || len(claim.Status.ReservedFor) == 0 {
				nodes[result.Device] = result.Pool
			}
		}
	}
	return nodes
}

// checkClaims gives the scheduler some attempts at clearing an allocation, after the last write has failed.
func (a *simAudit) checkClaims() {
	const longestOrphaned = time.Minute
	a.cards.CheckClaimants()
	if len(a.cards.Violations) > 0 {
		a.report(overfilled, "%s", a.cards.Violations[0])
	}
	now, orphaned := a.rig.clock.Now(), map[string]time.Time{}
	for _, name := range a.cards.Orphans() {
		orphaned[name] = cmp.Or(a.orphaned[name], now)
	}
	for _, name := range slices.Sorted(maps.Keys(orphaned)) {
		if min(now.Sub(orphaned[name]), now.Sub(a.lastFailure)) > longestOrphaned {
			a.report(leakedClaim, "claim %s has had no pod since %s", name, orphaned[name].Format(time.TimeOnly))
		}
	}
	a.orphaned = orphaned
}
