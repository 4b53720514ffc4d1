// Package quota is the host's side of elastic quotas. It adds up what each quota's pods ask for and hold, keeps the
// quota plugin told, and puts questions to it. How the cluster is divided is the plugin's business alone.
package quota

import (
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/compact"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Options configures Manager.
type Options struct {
	Args     Args
	Gates    elasticquota.Gates
	NoStatus bool
	// SystemNamespaces may use the system quota, as Kubernetes' own may.
	SystemNamespaces []string

	Clock    clock.PassiveClock
	Vendors  hami.Vendors
	Ledger   *ledger.Ledger
	Client   kubernetes.Interface
	Custom   dynamic.Interface
	Recorder events.EventRecorder
	// MayAct returns an error while the scheduler must not write.
	MayAct func() error
}

// A Manager is safe for concurrent use. It counts nothing and refuses nobody until Open is called.
type Manager struct {
	options       Options
	metrics       metrics
	open, running atomic.Bool
	// reserved counts the pods placed since the status writer last looked.
	reserved atomic.Int64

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
	pods     map[types.UID]*entry
	fleet    fleet
	// requests and held have one copy of what many pods ask for or hold alike.
	requests compact.Table[units]
	held     compact.Table[amounts]
	// factors holds the queue policy's on weights, but for those that are 1.
	factors map[string]float64

	// feeds has the live one and those on trial or warming up.
	feeds []*feed
	live  *feed

	// revision counts the changes to quotas, prices and the plugin, and version those to what is asked for, held or offered.
	revision, version uint64
	// summed is the revision as of which the root's figures were added up.
	summed uint64
	// warnings are kept until this scheduler leads.
	warnings  []func()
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
	waiver waiver

	pods                                                     map[types.UID]*entry
	request, used, nonPreemptibleRequest, nonPreemptibleUsed sums
	leaving                                                  sums
	smallestWaiting                                          map[string]*tally
	// priorities counts the placed pods that may be evicted.
	priorities tally
	waiting    int

	status         *abi.QuotaStatus
	runtimeVersion int64
	overSince      time.Time
	queued         bool
}

// New returns a manager that is not open.
func New(options Options) *Manager {
	return &Manager{
		options: options, metrics: newMetrics(), objects: map[types.NamespacedName]*elasticquota.ElasticQuota{}, stale: true,
		accounts: map[string]*account{}, pods: map[types.UID]*entry{}, fleet: newFleet(), barred: newBarredAccount(), factors: map[string]float64{},
		requests: compact.NewTable[units](), held: compact.NewTable[amounts](),
	}
}

// Open starts the counting, once every quota that exists has been set.
func (m *Manager) Open(pods map[types.UID]*corev1.Pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.open.Store(true)
	m.settle()
	for _, node := range m.options.Ledger.Nodes() {
		m.setNode(node.Object.Name, node)
	}
	for _, pod := range pods {
		m.setPod(pod)
	}
}

// Changes returns two counts. If terms has moved, any answer may be another now; if only use has, see Outdated.
func (m *Manager) Changes() (terms, use uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open.Load() {
		m.settle()
	}
	return m.revision, m.version
}

// settle applies the changes that are put off until their results are needed.
func (m *Manager) settle() {
	stale := m.stale
	if stale {
		m.stale = false
		m.rebuild()
	}
	if stale || m.fleet.reclassified {
		m.findModels()
	}
	if m.fleet.reclassified {
		m.fleet.reclassified = false
		m.revision++
		for _, e := range m.pods {
			if e.placedPod == nil && len(e.pod.Requests) > 0 {
				m.price(e)
			}
		}
	}
}
