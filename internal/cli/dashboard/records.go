package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// clip bounds a text that anyone may have written.
func clip(text string) string {
	const most = 400
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

type node struct {
	name     string
	cards    []card
	problems []string
}

// A card without an ID is one that a plain device plugin hands out whole.
type card struct {
	ID        string `json:"id"`
	Model     string `json:"model"`
	MemoryMiB int64  `json:"memoryMiB"`
	Cores     int64  `json:"cores"`
	// Closed says why it takes no new pods.
	Closed string `json:"closed"`
	vendor *hami.Vendor
}

func (d *Dashboard) readNode(object *corev1.Node) *node {
	n, cordoned, ofNode := &node{name: object.Name}, hami.List(object.Annotations[hami.CordonKey]), ""
	if object.Spec.Unschedulable {
		ofNode = "node cordoned"
	}
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			ofNode = "node not ready"
		}
	}
	for _, vendor := range d.Vendors {
		count, registration := vendor.Allocatable(object), object.Annotations[vendor.RegisterKey]
		if registration == "" {
			for range min(count, hami.MaxCards) {
				n.cards = append(n.cards, card{Model: cmp.Or(object.Labels[vendor.ModelLabel], vendor.Word), Closed: ofNode, vendor: vendor})
			}
			continue
		}
		registered, err := hami.DecodeCards(registration)
		if err != nil {
			n.problems = append(n.problems, clip(fmt.Sprintf("Node %s: annotation %s: %v", n.name, vendor.RegisterKey, err)))
		}
		for _, c := range registered {
			closed := ofNode
			switch {
			case count <= 0:
				closed = "no device plugin"
			case !c.Healthy:
				closed = "unhealthy"
			case slices.Contains(cordoned, c.ID):
				closed = "cordoned"
			case c.Mode == hami.ModeMIG:
				closed = "in dynamic MIG mode"
			}
			n.cards = append(n.cards, card{clip(c.ID), clip(cmp.Or(c.Type, vendor.Word)), int64(c.MemoryMiB), int64(c.Cores), closed, vendor})
		}
	}
	return n
}

// A pod that has ended has neither a node nor a Reason.
type pod struct {
	Name   string    `json:"name"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason"`

	node    string
	holds   []holding
	plugins []explanation.Weighted
}

type use struct{ memoryMiB, cores, wholeCards int64 }

// A holding is the most that a pod holds of one card, or with no id of a vendor's unnamed cards.
type holding struct {
	vendor        *hami.Vendor
	id            string
	lasting, most use
}

func (d *Dashboard) readPod(object *corev1.Pod) *pod {
	p := &pod{Name: object.Namespace + "/" + object.Name, Since: object.CreationTimestamp.Time}
	switch {
	case object.Status.Phase == corev1.PodSucceeded || object.Status.Phase == corev1.PodFailed:
	case object.Spec.NodeName != "":
		p.node, p.holds = object.Spec.NodeName, holdings(d.Vendors, object)
		if decision := explanation.OfPlaced(object).Decision; decision != nil {
			p.plugins = decision.Plugins
		}
	case object.DeletionTimestamp == nil:
		p.Reason = "Not tried yet by the scheduler " + object.Spec.SchedulerName
		for _, condition := range object.Status.Conditions {
			if condition.Type == corev1.PodScheduled {
				p.Reason = clip(cmp.Or(condition.Message, condition.Reason, p.Reason))
			}
		}
	}
	return p
}

func holdings(vendors hami.Vendors, object *corev1.Pod) (held []holding) {
	// Both return their best reading along with an error, and a running pod holds its cards regardless.
	requests, _ := vendors.Requests(object)
	allocation, _ := hami.ReadAllocation(object, requests)
	add := func(request hami.Request, id string, u use) {
		i := slices.IndexFunc(held, func(h holding) bool { return h.id == id && h.vendor == request.From })
		if i < 0 {
			i, held = len(held), append(held, holding{vendor: request.From, id: id})
		}
		h := &held[i]
		u = use{h.lasting.memoryMiB + u.memoryMiB, h.lasting.cores + u.cores, h.lasting.wholeCards + u.wholeCards}
		h.most = use{max(h.most.memoryMiB, u.memoryMiB), max(h.most.cores, u.cores), max(h.most.wholeCards, u.wholeCards)}
		if !request.Transient {
			h.lasting = u
		}
	}
	for i, request := range requests {
		if len(allocation[i]) == 0 {
			add(request, "", use{wholeCards: int64(request.Count)})
		} else if !request.Transient || !hami.InitDone(object) {
			for _, share := range allocation[i] {
				add(request, clip(share.CardID), use{memoryMiB: share.MemoryMiB, cores: int64(share.Cores)})
			}
		}
	}
	return held
}

func readQuota(object *unstructured.Unstructured) *elasticquota.ElasticQuota {
	quota := elasticquota.New(object.GetNamespace(), object.GetName())
	// One that cannot be decoded is shown as far as it could.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, quota)
	quota.ManagedFields = nil
	return quota
}

type plugin struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Role   string `json:"role"`
	State  string `json:"state"`
	Error  string `json:"error"`
	// Pods counts the running ones whose decisions name the plugin.
	Pods int `json:"pods"`
}

func readPlugin(object *unstructured.Unstructured) plugin {
	status := func(field string) string {
		text, _, _ := unstructured.NestedString(object.Object, "status", field)
		return clip(text)
	}
	return plugin{
		Name: cmp.Or(status("name"), object.GetName()), Source: "Plugin " + object.GetName(),
		Role: status("role"), State: status("state"), Error: status("lastError"),
	}
}
