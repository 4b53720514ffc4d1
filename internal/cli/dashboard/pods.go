package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// A pod that has ended, or is being deleted without a node, has neither a node nor a reason.
type pod struct {
	// name begins with the namespace.
	name, namespace, quotaLabel string
	since                       time.Time

	node     string
	holds    []holding
	requests []request
	// byClaim is set if a claim stands for the cards that its containers ask for.
	byClaim  bool
	decision *explanation.Decision

	wants string
	reason
}

// A reason is one sentence, and the scheduler's whole message if that says more.
type reason struct {
	Summary string `json:"summary"`
	Details string `json:"details,omitempty"`
}

// A request is in the units of [elasticquota.Units].
type request struct {
	name  corev1.ResourceName
	units int64
}

type use struct{ memoryMiB, cores, slots int64 }

// A holding is the most that a pod holds of one card. With no id its slots are a vendor's unnamed, whole cards.
type holding struct {
	vendor        *hami.Vendor
	id            string
	lasting, most use
}

func (d *Dashboard) readPod(object *corev1.Pod) *pod {
	p := &pod{
		name: object.Namespace + "/" + object.Name, namespace: object.Namespace, quotaLabel: object.Labels[elasticquota.NameLabel],
		since: object.CreationTimestamp.Time,
	}
	// Both return their best reading along with an error, and a running pod holds its cards regardless.
	requests, _ := d.Vendors.Requests(object)
	switch {
	case object.Status.Phase == corev1.PodSucceeded || object.Status.Phase == corev1.PodFailed:
	case object.Spec.NodeName != "":
		p.node, p.decision, p.byClaim = object.Spec.NodeName, explanation.OfPlaced(object).Decision, object.Status.ExtendedResourceClaimStatus != nil
		if !p.byClaim {
			p.holds = holdings(object, requests)
		}
		for name, quantity := range resourcehelper.PodRequests(object, resourcehelper.PodResourcesOptions{}) {
			p.requests = append(p.requests, request{name, elasticquota.Units(name, quantity)})
		}
	case object.DeletionTimestamp == nil:
		p.wants, p.Summary = wants(requests), clip(fmt.Sprintf("The scheduler %s has not tried it yet; if that lasts, check that it runs.", object.Spec.SchedulerName))
		for _, condition := range object.Status.Conditions {
			if message := cmp.Or(condition.Message, condition.Reason); condition.Type == corev1.PodScheduled && message != "" {
				p.reason = reasonIn(message)
			}
		}
	}
	return p
}

func reasonIn(message string) reason {
	const mostBytes = 2000
	summary, details := explanation.Summarize(message)
	if details == summary && len(summary) <= clipBytes {
		details = ""
	}
	return reason{clip(summary), clipAt(mostBytes, details)}
}

// wants says what a pod's containers ask for.
func wants(requests []hami.Request) string {
	var parts []string
	for _, r := range requests {
		part := cards(1000 * int64(r.Count))
		switch {
		case r.Whole():
		case r.MemoryMib > 0:
			part = gibibytes(r.MemoryMib) + " of " + part
		default:
			part = fmt.Sprintf("%d%% of %s", max(r.MemoryPercent, r.CorePercent), part)
		}
		if len(r.UseModels) > 0 {
			part += " (" + strings.ToUpper(strings.Join(r.UseModels, ", ")) + ")"
		}
		parts = append(parts, part)
	}
	return clip(strings.Join(parts, " + "))
}

func holdings(object *corev1.Pod, requests []hami.Request) (held []holding) {
	allocation, _ := hami.ReadAllocation(object, requests)
	add := func(request hami.Request, id string, u use) {
		i := slices.IndexFunc(held, func(h holding) bool { return h.id == id && h.vendor == request.From })
		if i < 0 {
			i, held = len(held), append(held, holding{vendor: request.From, id: id})
		}
		h := &held[i]
		u = use{h.lasting.memoryMiB + u.memoryMiB, h.lasting.cores + u.cores, h.lasting.slots + u.slots}
		h.most = use{max(h.most.memoryMiB, u.memoryMiB), max(h.most.cores, u.cores), max(h.most.slots, u.slots)}
		if !request.Transient {
			h.lasting = u
		}
	}
	for i, request := range requests {
		if len(allocation[i]) == 0 {
			add(request, "", use{slots: int64(request.Count)})
		} else if !request.Transient || !hami.InitDone(object) {
			for _, share := range allocation[i] {
				add(request, clip(share.CardID), use{share.MemoryMiB, int64(share.Cores), 1})
			}
		}
	}
	return held
}

// A running pod is one that has a node.
type running struct {
	Name string `json:"name"`
	Node string `json:"node"`
	// Holds has a text for each model, such as "2 cards of H100".
	Holds []string `json:"holds,omitempty"`
}

func (c *cluster) running(p *pod) running {
	var models []string
	milli, memory := map[string]int64{}, map[string]int64{}
	for _, l := range c.loads[p.node] {
		for _, t := range l.Tenants {
			if !slices.Contains(t.Pods, p.name) {
				continue
			}
			if !slices.Contains(models, l.Model) {
				models = append(models, l.Model)
			}
			milli[l.Model] += l.milli(t.use)
			memory[l.Model] += t.memoryMiB
		}
	}
	r := running{Name: p.name, Node: p.node}
	for _, model := range models {
		text := cards(milli[model]) + " of " + model
		if memory[model] > 0 {
			text += ", " + gibibytes(memory[model])
		}
		r.Holds = append(r.Holds, text)
	}
	return r
}

// runningPods lists the newest first.
func (c *cluster) runningPods(matches func(string) bool) capped[running] {
	list := capped[running]{Items: []running{}}
	for _, p := range slices.Backward(c.pods) {
		if p.node == "" || !matches(p.name) && !matches(p.node) && !matches(c.quotaOf(p)) {
			continue
		}
		list.Total++
		if list.Total <= mostRunning {
			list.Items = append(list.Items, c.running(p))
		}
	}
	return list
}
