// Package quota is the host's side of elastic quotas. It adds up what each quota's pods ask for and hold, keeps the
// quota plugin told, and acts on its answers. How the cluster is divided is the plugin's business alone.
package quota

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/events"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/bell"
	"github.com/inlay-scheduler/inlay/internal/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Options configures Books. Its functions are called with no lock held.
type Options struct {
	Args     Args
	Gates    elasticquota.Gates
	Reclaim  Reclaim
	NoStatus bool
	// SystemNamespaces may use the system quota, as Kubernetes' own may.
	SystemNamespaces []string

	Vendors  hami.Vendors
	Ledger   *ledger.Ledger
	Pods     corelisters.PodLister
	Client   kubernetes.Interface
	Custom   dynamic.Interface
	Recorder events.EventRecorder
	// MayAct returns an error while the scheduler must not write.
	MayAct func() error
	// Wake retries a waiting pod, and NodeFreed those that were kept off a node.
	Wake      func(*corev1.Pod)
	NodeFreed func(node string)
	// Companions returns the placed pods of a pod's group, or nil. It alone is called with the lock held.
	Companions func(*corev1.Pod) []*corev1.Pod
}

// Books are safe for concurrent use. They count nothing and refuse nobody until Open is called.
type Books struct {
	options Options
	metrics metrics
	// changed rings when a waiting pod's answer may have.
	changed           bell.Bell
	evictions, probes *rate.Limiter
	open, running     atomic.Bool
	// reserved counts the pods placed since the status writer last looked.
	reserved atomic.Int64
	// supposing is taken before mu. It keeps a dry run's demand out of revocation and the status writer's reports.
	supposing sync.Mutex

	mu sync.Mutex
	// objects is what the API has. If stale is set, index and accounts have yet to follow.
	objects  map[types.NamespacedName]*elasticquota.ElasticQuota
	stale    bool
	index    *elasticquota.Index
	accounts map[string]*account
	// barred is not among the accounts.
	barred *account
	// problems holds what has been said to be wrong with each object.
	problems map[types.NamespacedName]string
	// absent holds when the API last denied having a quota that a pod names.
	absent map[string]time.Time
	pods   map[types.UID]*entry
	fleet  fleet

	// feeds has the live one and those on trial or warming up.
	feeds []*feed
	live  *feed

	// revision counts the changes to quotas and to the plugin.
	revision uint64
	// summed is the revision as of which the root's figures were added up.
	summed uint64
	groups map[string]*group
	// holders are the pods for which a node is kept.
	holders map[types.UID]*entry
	// errands are to be run without the lock.
	errands   []func()
	unwritten []*account
}

// An account is one quota with its own pods.
type account struct {
	name   string
	object *elasticquota.ElasticQuota
	// spec is what plugins are told, and specOf the object that it was read from.
	spec   *abi.Quota
	specOf *elasticquota.ElasticQuota
	depth  int
	// broken says why the quota is not part of a tree.
	broken string

	pods, nominated                                          map[types.UID]*entry
	request, used, nonPreemptibleRequest, nonPreemptibleUsed sums
	leaving                                                  sums
	smallestWaiting                                          map[string]*tally
	// priorities counts the placed pods that may be evicted.
	priorities tally
	waiting    int
	// eased counts the times that a placed pod has gone or the runtime has grown; departures only the first.
	eased, departures uint64

	status         *abi.QuotaStatus
	runtimeVersion int64
	overSince      time.Time
	queued         bool
}

// New returns closed books.
func New(options Options) *Books {
	perSecond := options.Reclaim.PerSecond
	return &Books{
		options: options, metrics: newMetrics(), changed: bell.New(),
		evictions: rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond))), probes: rate.NewLimiter(10, 10),
		objects: map[types.NamespacedName]*elasticquota.ElasticQuota{}, stale: true, accounts: map[string]*account{},
		absent: map[string]time.Time{}, pods: map[types.UID]*entry{}, fleet: newFleet(), barred: newBarredAccount(),
		groups: map[string]*group{}, holders: map[types.UID]*entry{},
	}
}

// Open starts the counting, once every quota that exists has been set.
func (b *Books) Open() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open.Store(true)
	b.settle()
	for _, node := range b.options.Ledger.Nodes() {
		b.setNode(node.Object.Name, node)
	}
	pods, _ := b.options.Pods.List(labels.Everything()) // A cache's List does not fail.
	for _, pod := range pods {
		b.setPod(pod)
	}
	b.changed.Ring()
}

// Lead starts what only the leader may do, until ctx ends.
func (b *Books) Lead(ctx context.Context) {
	b.running.Store(true)
	go func() {
		for !b.open.Load() {
			select {
			case <-ctx.Done():
				return
			case <-b.changed:
			}
		}
		go b.publish(ctx)
		if b.options.Args.MonitorAllQuotas && b.options.Args.EnableRuntimeQuota {
			go b.revoke(ctx)
		}
		b.wake(ctx)
	}()
}

// later has the leader call f soon, without the lock.
func (b *Books) later(f func()) {
	if b.running.Load() {
		b.errands = append(b.errands, f)
		b.changed.Ring()
	}
}

// settle applies the changes that are put off until their results are needed.
func (b *Books) settle() {
	if b.stale {
		b.stale = false
		b.rebuild()
	}
	if b.fleet.reclassified {
		b.fleet.reclassified = false
		for _, e := range b.pods {
			if e.holding == nil && len(e.pod.Requests) > 0 {
				b.price(e)
			}
		}
	}
}
