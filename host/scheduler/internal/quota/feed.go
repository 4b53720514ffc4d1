package quota

import (
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/shadow"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A feed is one plugin with what it has yet to be told.
type feed struct {
	plugin *guest.Plugin
	ignore bool
	trial  *shadow.Trial
	// life is that of the instance which has been told the rest.
	life uint64

	capacity               bool
	removed, quotas, usage map[string]struct{}
	// trips holds the claims that have just made the plugin fail. Each failure costs sending everything again.
	trips map[string]trip
}

type trip struct {
	cause error
	at    time.Time
}

var errStopping = errors.New("the scheduler is stopping")

func (f *feed) reset() {
	f.capacity, f.removed, f.quotas, f.usage = false, emptied(f.removed), emptied(f.quotas), emptied(f.usage)
}

// emptied replaces a map that has grown, because iterating over a cleared one costs as much as when it was largest.
func emptied(set map[string]struct{}) map[string]struct{} {
	const small = 8
	if set == nil || len(set) > small {
		return map[string]struct{}{}
	}
	clear(set)
	return set
}

func (f *feed) remove(name string) {
	delete(f.quotas, name)
	delete(f.usage, name)
	f.removed[name] = struct{}{}
}

func (m *Manager) addFeed(f *feed) {
	f.reset()
	m.feeds = append(m.feeds, f)
}

func (m *Manager) dropFeed(plugin *guest.Plugin) {
	m.feeds = slices.DeleteFunc(m.feeds, func(f *feed) bool { return f.plugin == plugin })
}

// changes returns what a feed's plugin has yet to be told, or everything.
func (m *Manager) changes(f *feed, whole bool) *abi.QuotaChanges {
	if whole {
		f.reset()
		f.capacity = true
		f.everyQuota(m.accounts)
		f.usage = maps.Clone(f.quotas)
	}
	changes := &abi.QuotaChanges{}
	if f.capacity {
		changes.Capacity = &abi.Capacity{Total: m.fleet.capacity.list()}
	}
	for name := range f.removed {
		changes.Removed = append(changes.Removed, name)
	}
	slices.Sort(changes.Removed)
	for _, a := range m.named(f.quotas) {
		changes.Quotas = append(changes.Quotas, m.weighted(a))
	}
	for _, a := range m.named(f.usage) {
		changes.Usage = append(changes.Usage, a.usage())
	}
	f.reset()
	return changes
}

func (m *Manager) named(names map[string]struct{}) []*account {
	accounts := make([]*account, 0, len(names))
	for name := range names {
		accounts = append(accounts, m.accounts[name])
	}
	slices.SortFunc(accounts, parentsFirst)
	return accounts
}

func (a *account) usage() *abi.Usage {
	smallest := make(units, len(a.smallestWaiting))
	for resource, t := range a.smallestWaiting {
		smallest[corev1.ResourceName(resource)] = t.least
	}
	return &abi.Usage{
		Quota: a.name, Request: a.request.list(), Used: a.used.list(), Leaving: a.leaving.list(), SmallestWaiting: smallest.list(),
		NonPreemptibleRequest: a.nonPreemptibleRequest.list(), NonPreemptibleUsed: a.nonPreemptibleUsed.list(),
	}
}

// describe returns a pod as the feed's plugin sees it.
func (f *feed) describe(e *entry, held amounts) *abi.QuotaPod {
	manifest, object := f.plugin.Manifest, e.object
	pod := &abi.QuotaPod{
		Amounts: held, Priority: e.priority, NonPreemptible: e.nonPreemptible, Leaving: e.leaving,
		Labels: guest.Pairs(object.Labels, manifest.PodLabels), Annotations: guest.Pairs(object.Annotations, manifest.PodAnnotations),
	}
	if e.account != nil {
		pod.Quota = e.account.name
	}
	if e.placed && object.Status.StartTime != nil {
		pod.StartTime = object.Status.StartTime.Unix()
	}
	if manifest.PodNamespace {
		pod.Namespace = object.Namespace
	}
	return pod
}

// claim supposes that the pods for which room is kept in the quota are running already, unless that cannot matter.
func (m *Manager) claim(f *feed, a *Admission, held amounts) *abi.Claim {
	claim := &abi.Claim{Pod: f.describe(a.head, held)}
	claim.Pod.Priority = a.priority
	if f == m.live && m.waived(a.account) {
		return claim
	}
	for _, room := range a.reserved() {
		if other := m.pods[room.Pod.Object().UID]; other != nil && !other.placed && other.account == a.account {
			claim.With = append(claim.With, f.describe(other, m.withCards(maps.Clone(other.requests), room.Cost)))
		}
	}
	return claim
}

// ask brings the live plugin up to date and puts a query to it.
func (m *Manager) ask(operation string, query *abi.QuotaQuery) (*abi.Answer, error) {
	f := m.live
	if f == nil {
		return nil, errStopping
	}
	if err := f.plugin.Prepare(); err != nil {
		return nil, err
	}
	whole := f.life != f.plugin.Life()
	f.life, query.Changes = f.plugin.Life(), m.changes(f, whole)
	defer m.metrics.observeCall(f.plugin.Manifest.Name, operation, time.Now())
	return f.plugin.Quota(query, len(m.accounts))
}

// Warm tells a plugin everything while the live one goes on answering. The function returned makes it the live
// one; with ignore, a pod that it fails on is then admitted. The caller releases the plugin that was replaced.
func (m *Manager) Warm(plugin *guest.Plugin, ignore bool) (activate func(), err error) {
	f := &feed{plugin: plugin, ignore: ignore, trips: map[string]trip{}}
	m.mu.Lock()
	m.settle()
	m.addFeed(f)
	query, quotas := &abi.QuotaQuery{Changes: m.changes(f, true), Report: true}, len(m.accounts)
	m.mu.Unlock()

	var answer *abi.Answer
	if err = plugin.Prepare(); err == nil {
		answer, err = plugin.Quota(query, quotas)
	}
	if err != nil {
		m.Drop(plugin)
		return nil, err
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.live != nil {
			m.dropFeed(m.live.plugin)
		}
		m.live, f.life = f, plugin.Life()
		m.revision++
		m.note(answer.Statuses)
	}, nil
}

// Shadow puts each admission to a candidate too.
func (m *Manager) Shadow(plugin *guest.Plugin, trial *shadow.Trial) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.addFeed(&feed{plugin: plugin, trial: trial})
}

// Drop makes no further use of a plugin.
func (m *Manager) Drop(plugin *guest.Plugin) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropFeed(plugin)
	if m.live != nil && m.live.plugin == plugin {
		m.live = nil
	}
}

func (m *Manager) offerToShadows(a *Admission) {
	decided := a.answers[0].Refusal
	verdicts := map[abi.Refusal]string{
		abi.Refusal_REFUSAL_NONE: "admitted", abi.Refusal_REFUSAL_SHARE: "refused for its share", abi.Refusal_REFUSAL_LIMIT: "refused for a limit",
	}
	for _, f := range m.feeds {
		if f.trial == nil {
			continue
		}
		f.trial.Offer(a.head.object, func(whole bool) shadow.Question {
			query, quotas := &abi.QuotaQuery{Changes: m.changes(f, whole), Claims: []*abi.Claim{m.claim(f, a, a.choices[0].amounts)}}, len(m.accounts)
			return func() (shadow.Outcome, error) {
				if err := f.plugin.Prepare(); err != nil {
					return shadow.Outcome{}, err
				}
				answer, err := f.plugin.Quota(query, quotas)
				if err != nil {
					return shadow.Outcome{}, err
				}
				return shadow.Outcome{Decided: verdicts[decided], Would: verdicts[answer.Admissions[0].Refusal]}, nil
			}
		})
	}
}
