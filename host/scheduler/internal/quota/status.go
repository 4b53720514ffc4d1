package quota

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// A status write costs the API server more than a Binding does, and with many quotas nearly every placement
// changes some. So each second's writes give way to its placements, down to a least number.
const (
	mostWrites, leastWrites = 200, 20
	requestTimeout          = 10 * time.Second
	parallelWrites          = 4
	// A report covers every quota, so while only a few can be written it is used for several seconds.
	oldestReport = 5 * time.Second
)

// enqueue has an account's object compared with its figures.
func (m *Manager) enqueue(a *account) {
	if a != nil && !a.queued && !m.options.NoStatus {
		a.queued, m.unwritten = true, append(m.unwritten, a)
	}
}

// report brings every account's status up to date.
func (m *Manager) report() error {
	m.settle()
	answer, err := m.ask("Report", &abi.QuotaQuery{Report: true})
	m.note(answer.GetStatuses())
	return err
}

func (m *Manager) note(statuses []*abi.QuotaStatus) {
	for _, status := range statuses {
		a := m.accounts[status.Quota]
		if a == nil || a.spec == nil {
			continue
		}
		if !equal(a.status.GetRuntime(), status.Runtime) {
			a.runtimeVersion++
		}
		a.status = status
		m.enqueue(a)
	}
	root := m.accounts[elasticquota.Root]
	if len(statuses) == 0 && m.summed == m.revision || root == nil {
		return
	}
	m.summed = m.revision
	request, used := units{}, units{}
	for _, a := range m.accounts {
		if a.spec != nil && a.spec.Parent == "" && a.spec.Tree == "" {
			used.add(a.status.GetUsed())
			for _, amount := range a.status.GetRequest() {
				most, capped := valueOf(a.spec.Max, amount.Resource)
				if !capped {
					most = amount.Value
				}
				request.add(amounts{{Resource: amount.Resource, Value: min(amount.Value, most)}})
			}
		}
	}
	root.status = &abi.QuotaStatus{Quota: root.name, Request: request.list(), Used: used.list()}
	m.enqueue(root)
}

// outputs returns the figures that are written as annotations.
func outputs(s *abi.QuotaStatus) map[string]amounts {
	return map[string]amounts{
		elasticquota.RuntimeKey: s.GetRuntime(), elasticquota.RequestKey: s.GetRequest(), elasticquota.ChildRequestKey: s.GetChildRequest(),
		elasticquota.GuaranteedKey: s.GetGuaranteed(), elasticquota.AllocatedKey: s.GetAllocated(),
		elasticquota.NonPreemptibleRequestKey: s.GetNonPreemptibleRequest(), elasticquota.NonPreemptibleUsedKey: s.GetNonPreemptibleUsed(),
	}
}

type statusPatch struct {
	Metadata struct {
		Annotations map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata,omitzero"`
	Status elasticquota.Status `json:"status,omitzero"`
}

// patch returns what differs between an account and its object, or nil. An annotation that cannot be read differs.
func (a *account) patch() []byte {
	var p statusPatch
	changed := map[string]*string{}
	for key, figures := range outputs(a.status) {
		if written, err := a.object.Resources(key); err != nil || !equal(unitsOf(written).positive(), nonZero(figures)) {
			text, _ := json.Marshal(a.object.Spelled(resourceList(figures))) // Quantities always encode.
			changed[key] = new(string(text))
		}
	}
	switch written := a.object.Annotations[elasticquota.WaitingKey]; {
	case a.waiting == 0 && written != "":
		changed[elasticquota.WaitingKey] = nil
	case a.waiting > 0 && written != strconv.Itoa(a.waiting):
		changed[elasticquota.WaitingKey] = new(strconv.Itoa(a.waiting))
	}
	if len(changed) > 0 {
		p.Metadata.Annotations = changed
	}
	if used := a.object.Spelled(resourceList(a.status.GetUsed())); !equal(unitsOf(a.object.Status.Used).positive(), unitsOf(used).positive()) {
		p.Status.Used = corev1.ResourceList{}
		for name := range a.object.Status.Used {
			p.Status.Used[name] = resource.Quantity{}
		}
		maps.Copy(p.Status.Used, used)
	} else if len(changed) == 0 {
		return nil
	}
	patch, _ := json.Marshal(p) // Strings and quantities always encode.
	return patch
}

func nonZero(list amounts) amounts {
	return slices.DeleteFunc(slices.Clone(list), func(a *abi.Amount) bool { return a.Value == 0 })
}

type write struct {
	account *account
	object  *elasticquota.ElasticQuota
	// patch is nil for a built-in quota that has yet to be created.
	patch []byte
}

// Publish is for the leader. It writes the figures to the objects each second, longest outdated first, until ctx ends.
func (m *Manager) Publish(ctx context.Context) {
	m.running.Store(true)
	complaints := map[string]string{}
	var reported time.Time
	var writes []write
	// A new leader has placed nothing yet, but may have a long queue.
	m.reserved.Add(mostWrites)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		started, most := time.Now(), max(leastWrites, mostWrites-int(m.reserved.Swap(0)))
		afresh := most > leastWrites || len(writes) < most || started.Sub(reported) >= oldestReport
		writes = m.due(most, afresh)
		if afresh {
			reported = started
		}
		errs := make([]error, len(writes))
		var group errgroup.Group
		group.SetLimit(parallelWrites)
		for i, w := range writes {
			group.Go(func() error { errs[i] = m.write(ctx, w); return nil })
		}
		_ = group.Wait() // The errors are in errs.
		m.metrics.statusDuration.Observe(time.Since(started).Seconds())

		m.mu.Lock()
		defer m.mu.Unlock()
		last := complaints
		complaints = map[string]string{}
		for i, w := range writes {
			if errs[i] == nil || ctx.Err() != nil {
				continue
			}
			m.enqueue(w.account)
			if complaints[w.object.Name] = errs[i].Error(); last[w.object.Name] != errs[i].Error() {
				klog.FromContext(ctx).Error(errs[i], "Cannot write a quota; trying again", "quota", klog.KObj(w.object))
			}
		}
	}, time.Second)
}

func (m *Manager) due(most int, afresh bool) (writes []write) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.open.Load() {
		return nil
	}
	m.settle()
	for _, warn := range m.warnings {
		warn()
	}
	m.warnings = nil
	if afresh && m.report() != nil {
		return nil
	}
	for len(m.unwritten) > 0 && len(writes) < most {
		a := m.unwritten[0]
		m.unwritten, a.queued = m.unwritten[1:], false
		if m.accounts[a.name] != a {
			continue
		}
		if m.objects[keyOf(a.object)] == nil {
			writes = append(writes, write{account: a, object: a.object})
		} else if patch := a.patch(); patch != nil {
			writes = append(writes, write{a, a.object, patch})
		}
	}
	return writes
}

func (m *Manager) write(ctx context.Context, w write) error {
	if err := m.options.MayAct(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	quotas := m.options.Custom.Resource(elasticquota.Resource).Namespace(w.object.Namespace)
	if w.patch != nil {
		if _, err := quotas.Patch(ctx, w.object.Name, types.MergePatchType, w.patch, metav1.PatchOptions{}); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(w.object)
	if err != nil {
		return err
	}
	if _, err = quotas.Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{}); apierrors.IsNotFound(err) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.object.Namespace}}
		if _, err = m.options.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err == nil || apierrors.IsAlreadyExists(err) {
			_, err = quotas.Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
		}
	}
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
