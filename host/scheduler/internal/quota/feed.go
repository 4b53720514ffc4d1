package quota

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/shadow"
	"github.com/inlay-scheduler/inlay/internal/guest"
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

func (b *Books) addFeed(f *feed) {
	f.reset()
	b.feeds = append(b.feeds, f)
}

func (b *Books) dropFeed(plugin *guest.Plugin) {
	b.feeds = slices.DeleteFunc(b.feeds, func(f *feed) bool { return f.plugin == plugin })
}

// changes returns what a feed's plugin has yet to be told, or everything.
func (b *Books) changes(f *feed, whole bool) *abi.QuotaChanges {
	if whole {
		f.reset()
		f.capacity = true
		for name, a := range b.accounts {
			if a.spec != nil {
				f.quotas[name], f.usage[name] = struct{}{}, struct{}{}
			}
		}
	}
	changes := &abi.QuotaChanges{}
	if f.capacity {
		changes.Capacity = &abi.Capacity{Total: b.fleet.capacity.list()}
	}
	for name := range f.removed {
		changes.Removed = append(changes.Removed, name)
	}
	slices.Sort(changes.Removed)
	for _, a := range b.named(f.quotas) {
		changes.Quotas = append(changes.Quotas, a.spec)
	}
	for _, a := range b.named(f.usage) {
		changes.Usage = append(changes.Usage, a.usage())
	}
	f.reset()
	return changes
}

func (b *Books) named(names map[string]struct{}) []*account {
	accounts := make([]*account, 0, len(names))
	for name := range names {
		accounts = append(accounts, b.accounts[name])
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
	m, object := f.plugin.Manifest, e.object
	pod := &abi.QuotaPod{
		Amounts: held, Priority: e.priority, NonPreemptible: e.nonPreemptible, Leaving: e.leaving,
		Labels: guest.Pairs(object.Labels, m.PodLabels), Annotations: guest.Pairs(object.Annotations, m.PodAnnotations),
	}
	if e.account != nil {
		pod.Quota = e.account.name
	}
	if e.placed && object.Status.StartTime != nil {
		pod.StartTime = object.Status.StartTime.Unix()
	}
	if m.PodNamespace {
		pod.Namespace = object.Namespace
	}
	return pod
}

// claim supposes that the quota's nominated pods which matter as much are running already.
func (f *feed) claim(e *entry, held amounts) *abi.Claim {
	claim := &abi.Claim{Pod: f.describe(e, held)}
	for _, other := range e.account.nominated {
		if other != e && other.priority >= e.priority && !e.bundledWith(other) {
			claim.With = append(claim.With, f.describe(other, other.least))
		}
	}
	return claim
}

// ask brings the live plugin up to date and puts a query to it.
func (b *Books) ask(operation string, query *abi.QuotaQuery) (*abi.Answer, error) {
	f := b.live
	if f == nil {
		return nil, errStopping
	}
	if err := f.plugin.Prepare(); err != nil {
		return nil, err
	}
	whole := f.life != f.plugin.Life()
	f.life, query.Changes = f.plugin.Life(), b.changes(f, whole)
	defer b.metrics.observeCall(f.plugin.Manifest.Name, operation, time.Now())
	return f.plugin.Quota(query, len(b.accounts))
}

// Warm tells a plugin everything while the live one goes on answering. The function returned makes it the live
// one; with ignore, a pod that it fails on is then admitted. The caller releases the plugin that was replaced.
func (b *Books) Warm(plugin *guest.Plugin, ignore bool) (seat func(), err error) {
	f := &feed{plugin: plugin, ignore: ignore, trips: map[string]trip{}}
	b.mu.Lock()
	b.settle()
	b.addFeed(f)
	query, quotas := &abi.QuotaQuery{Changes: b.changes(f, true), Report: true}, len(b.accounts)
	b.mu.Unlock()

	var answer *abi.Answer
	if err = plugin.Prepare(); err == nil {
		answer, err = plugin.Quota(query, quotas)
	}
	if err != nil {
		b.Drop(plugin)
		return nil, err
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.live != nil {
			b.dropFeed(b.live.plugin)
		}
		b.live, f.life = f, plugin.Life()
		b.revision++
		b.note(answer.Statuses)
		for _, e := range b.pods {
			b.retry(e)
		}
	}, nil
}

// Shadow puts each admission to a candidate too.
func (b *Books) Shadow(plugin *guest.Plugin, trial *shadow.Trial) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.addFeed(&feed{plugin: plugin, trial: trial})
}

// Drop makes no further use of a plugin.
func (b *Books) Drop(plugin *guest.Plugin) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dropFeed(plugin); b.live != nil && b.live.plugin == plugin {
		b.live = nil
	}
}

func (b *Books) offerToShadows(e *entry, held amounts, decided abi.Refusal) {
	verdicts := map[abi.Refusal]string{
		abi.Refusal_REFUSAL_NONE: "admitted", abi.Refusal_REFUSAL_SHARE: "refused for its share", abi.Refusal_REFUSAL_LIMIT: "refused for a limit",
	}
	for _, f := range b.feeds {
		if f.trial == nil {
			continue
		}
		f.trial.Offer(e.object, func(whole bool) shadow.Question {
			query, quotas := &abi.QuotaQuery{Changes: b.changes(f, whole), Claims: []*abi.Claim{f.claim(e, held)}}, len(b.accounts)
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
