// Package explanation is what the scheduler says about a pod or its queue, and the commands that ask it.
//
// A placed pod carries its Decision. For any other the command creates an Explanation, which the leading scheduler
// answers. Going through the API server needs no route to the scheduler, and lets it check who is asking.
package explanation

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The versions of the two formats. Within one, fields are only added.
const (
	DecisionVersion = 1
	ReportVersion   = 1
)

// DecisionKey is the annotation that holds a Decision.
const DecisionKey = "inlay.dev/decision"

// A Decision holds the plugins' scores for the chosen node, and then for the best of the others.
type Decision struct {
	Version int        `json:"version"`
	Plugins []Weighted `json:"plugins"`
	Nodes   []Scores   `json:"nodes"`
}

// Weighted is a plugin with what its scores were multiplied by.
type Weighted struct {
	Name   string  `json:"name"`
	Weight float64 `json:"weight"`
}

// Scores has one for each plugin.
type Scores struct {
	Node   string    `json:"node"`
	Scores []float32 `json:"scores"`
}

// Annotation returns the decision as a pod carries it, or nothing for nil.
func (d *Decision) Annotation() map[string]string {
	if d == nil {
		return nil
	}
	text, _ := json.Marshal(d) // Scores are checked to be finite.
	return map[string]string{DecisionKey: string(text)}
}

// Resource is where the API serves Explanations.
var Resource = schema.GroupVersionResource{Group: "inlay.dev", Version: "v1alpha1", Resource: "explanations"}

// An Explanation is a question about a pod in its namespace, or about the queue.
type Explanation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   Question `json:"spec"`
	Status *Report  `json:"status,omitempty"`
}

// A Question has one of its fields set.
type Question struct {
	// Pod names one that exists.
	Pod string `json:"pod,omitempty"`
	// Manifest is a Pod in JSON.
	Manifest string `json:"manifest,omitempty"`
	// Queue asks for the waiting workloads.
	Queue *QueueQuestion `json:"queue,omitempty"`
	// SaveUsage has the UsageRecords brought up to now. A report with notes says why they were not.
	SaveUsage bool `json:"saveUsage,omitempty"`
}

// A QueueQuestion is about its own namespace, or all.
type QueueQuestion struct {
	AllNamespaces bool `json:"allNamespaces"`
}

// A State is where a pod stands.
type State string

// The states.
const (
	Placed  State = "Placed"
	Fits    State = "Fits"
	Waiting State = "Waiting"
)

// A Report says why a pod waits, or where it went or would go.
type Report struct {
	Version int    `json:"version"`
	Pod     string `json:"pod"`
	State   State  `json:"state"`
	Node    string `json:"node,omitempty"`
	// Summary is one sentence about a waiting pod: what is in its way, and what to do.
	Summary string `json:"summary,omitempty"`
	// Notes hold what concerns no node in particular.
	Notes []string `json:"notes,omitempty"`
	Quota *Quota   `json:"quota,omitempty"`

	// Nodes counts those that were tried. Refusals has the commonest first.
	Nodes    int       `json:"nodes,omitempty"`
	Refusals []Refusal `json:"refusals,omitempty"`
	Nearest  *Miss     `json:"nearest,omitempty"`
	Decision *Decision `json:"decision,omitempty"`

	// Queue answers a question about it.
	Queue *Queue `json:"queue,omitempty"`
}

// Quota holds the figures of the pod's quota.
type Quota struct {
	Name string `json:"name"`
	// Refusal is empty if it has room.
	Refusal string `json:"refusal,omitempty"`
	// For a pod that waits all the same, Limit says why it has no room for some of the cards that the pod could use, and
	// UnusableModels names the models with idle cards that the pod cannot use.
	Limit          string   `json:"limit,omitempty"`
	UnusableModels []string `json:"unusableModels,omitempty"`

	Min     corev1.ResourceList `json:"min,omitempty"`
	Max     corev1.ResourceList `json:"max,omitempty"`
	Runtime corev1.ResourceList `json:"runtime,omitempty"`
	Used    corev1.ResourceList `json:"used,omitempty"`
	Request corev1.ResourceList `json:"request,omitempty"`
}

// A Refusal counts the nodes that one plugin or filter was the first to refuse, for one reason.
type Refusal struct {
	By     string `json:"by"`
	Reason string `json:"reason"`
	// Meaning puts the reason in plain words, where that is not plain itself.
	Meaning string `json:"meaning,omitempty"`
	Nodes   int    `json:"nodes"`
	Example string `json:"example"`
}

// A Miss is the refused node that came closest.
type Miss struct {
	Node   string   `json:"node"`
	By     string   `json:"by"`
	Reason string   `json:"reason"`
	Lacks  []string `json:"lacks,omitempty"`
}

// A Queue lists waiting workloads, first in line first.
type Queue struct {
	Version   int      `json:"version"`
	Workloads []Waiter `json:"workloads"`
	// Omitted counts those behind them that did not fit in the answer.
	Omitted int `json:"omitted,omitempty"`
}

// A Waiter is a pod, or a group of pods, in the queue.
type Waiter struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Position is 1 for the first in line.
	Position      int    `json:"position"`
	WaitedSeconds int64  `json:"waitedSeconds"`
	Reason        string `json:"reason"`
	Pods          int    `json:"pods"`
	// GPUMilli is what all its pods ask for, in thousandths of a card.
	GPUMilli      int64        `json:"gpuMilli"`
	Quota         string       `json:"quota,omitempty"`
	ExpectedStart *metav1.Time `json:"expectedStart,omitempty"`
	RoomKept      bool         `json:"roomKept,omitempty"`
	// KeptOn names the first few nodes on which room is kept.
	KeptOn []string `json:"keptOn,omitempty"`
	// Summary is the reason in one sentence, with what to do. PolicyReason is the queue policy's part of it.
	Summary      string `json:"summary,omitempty"`
	PolicyReason string `json:"policyReason,omitempty"`
	// Members names the first of a group's waiting pods.
	Members []string `json:"members,omitempty"`
}
