package workloadhook

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/inlay-scheduler/inlay/host/manager/internal/claims"
	"github.com/inlay-scheduler/inlay/host/manager/internal/podspec"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// Kaiwo's and Kueue's names.
const (
	managedLabel   = "kaiwo.silogen.ai/managed"
	userLabel      = "kaiwo.silogen.ai/user"
	nameLabel      = "kaiwo.silogen.ai/name"
	typeLabel      = "kaiwo.silogen.ai/type"
	runLabel       = "kaiwo.silogen.ai/run-id"
	kaiwoFinalizer = "kaiwo.silogen.ai/finalizer"
	queueLabel     = "kueue.x-k8s.io/queue-name"
	quotaLabel     = elasticquota.NameLabel
)

// identityLabels go on a workload and on its pods.
var identityLabels = []string{managedLabel, userLabel, nameLabel, typeLabel}

// mostParts bounds the work of one request, in which each template is tried on every node.
const mostParts = 256

// A workload is an object of any kind, as admission sees it.
type workload struct {
	metav1.ObjectMeta
	kind     *kind
	sent     *metav1.ObjectMeta
	selector *metav1.LabelSelector
	parts    []*part
	// An update can change no template of a frozen workload, and not the scheduler name with schedulerFrozen.
	frozen, schedulerFrozen bool
	// running is set for a job that has begun and not ended.
	running   bool
	suspended bool
	// group is the name that its pods would have as a group, or "" if they cannot be one.
	group string
	// runTime is its limit as a pod would state it, or "".
	runTime string
}

// A part is one pod template.
type part struct {
	*podspec.Template
	// field is where the template lies, as users write it.
	field string
	// workers names a group of Ray workers, which keeps its name though it moves.
	workers *string
	// pods is how many are wanted at once, and least how many of those a group cannot do without.
	pods, least int64
	malformed   error
	claimed     claims.Cards
}

// decode returns nil for no object.
func (k *kind) decode(raw []byte, namespace string) (*workload, error) {
	var d *document
	if len(raw) == 0 {
		return nil, nil
	} else if err := json.Unmarshal(raw, &d); err != nil || d == nil {
		return nil, err
	} else if d.Metadata == nil {
		return nil, errors.New("it has no metadata")
	}
	d.Metadata.Namespace, d.Metadata.ManagedFields = namespace, nil
	w := &workload{ObjectMeta: *d.Metadata.DeepCopy(), kind: k, sent: d.Metadata, selector: d.Spec.Selector, suspended: d.Spec.Suspend}
	k.read(w, d)
	return w, nil
}

func (w *workload) add(p part) {
	if p.Template != nil {
		p.Pod.Namespace = w.Namespace
		w.parts = append(w.parts, &p)
	}
}

var toPointer = strings.NewReplacer(".", "/", "[", "/", "]", "")

func (w *workload) patch() []jsonpatch.Operation {
	patch := podspec.MetadataPatch("", w.sent, &w.ObjectMeta)
	for _, p := range w.parts {
		patch = append(patch, p.Patch("/"+toPointer.Replace(p.field))...)
	}
	return patch
}

// counterpart returns what a part of an update was in this, the old workload. It is nil for a part that is new.
func (w *workload) counterpart(p *part) *part {
	if w == nil {
		return nil
	}
	for _, own := range w.parts {
		if p.workers == nil && own.field == p.field || p.workers != nil && own.workers != nil && *own.workers == *p.workers {
			return own
		}
	}
	return nil
}

func (w *workload) managed() bool { return w != nil && w.Labels[managedLabel] == "true" }

// quota returns the one that the workload's own labels name.
func (w *workload) quota() string { return cmp.Or(w.Labels[quotaLabel], w.Labels[queueLabel]) }

// quotaOf returns the quota label that a template should have. Its own counts for more than the workload's queue,
// unless it came from the workload in the first place.
func (w *workload) quotaOf(p *part, old *workload) string {
	own := p.Pod.Labels[quotaLabel]
	if w.Labels[quotaLabel] != "" || own == "" || old.managed() && own == old.quota() {
		return w.quota()
	}
	return own
}

// selects reports whether the workload finds its pods by a label, which must then stay as the user wrote it.
func (w *workload) selects(key string) bool {
	if w.selector == nil {
		return false
	}
	_, matched := w.selector.MatchLabels[key]
	return matched || slices.ContainsFunc(w.selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == key })
}
