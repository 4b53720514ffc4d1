package workload

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// allowed returns the models of the nodes that the workload's first pod accepts.
func allowed(t *testing.T, w *Workload) (models []string) {
	t.Helper()
	requests, err := hami.DefaultVendors().Requests(w.Pods[0].Object(""))
	require.NoError(t, err)
	for _, node := range w.Nodes {
		if requests[0].AllowsModel(node.Card.Model) {
			models = append(models, strings.Trim(node.Card.Model, "[]"))
		}
	}
	return models
}

func TestAPodFindsItsModelHoweverTheNodesSpellIt(t *testing.T) {
	var nodes []TraceNode
	for _, model := range []string{"Tesla T4", "nvidia-tesla-t4", "A10", "A10G", "NVIDIA A100-SXM4-40GB", "A100 80GB PCIe", "RTX 3090", "RTX 3090 Ti"} {
		nodes = append(nodes, TraceNode{Model: model})
	}
	for spec, want := range map[string][]string{
		"T4":         {"Tesla T4", "nvidia-tesla-t4"},
		"NVIDIA A10": {"A10"},
		"A100":       {"NVIDIA A100-SXM4-40GB", "A100 80GB PCIe"},
		"a100-40gb":  {"NVIDIA A100-SXM4-40GB"},
		"RTX3090":    {"RTX 3090"},
		"RTX 3090":   {"RTX 3090"},
		"A1|T40":     nil,
	} {
		require.Equal(t, want, allowed(t, (&Trace{Nodes: nodes, Pods: []TracePod{{Cards: 1, Milli: 10, Spec: spec}}}).Workload("")), spec)
	}
}

func TestTheModelsColumnHasOtherNames(t *testing.T) {
	load := func(nodeColumn, podColumn string) (*Trace, error) {
		return LoadTrace(write(t, "nodes.csv", strings.Replace(nodesCSV, "model", nodeColumn, 1)), write(t, "pods.csv", strings.Replace(podsCSV, "gpu_spec", podColumn, 1)))
	}
	for _, column := range []string{"gpu_model", "GPU Type", "gpuModel"} {
		trace, err := load(column, column)
		require.NoError(t, err)
		require.Equal(t, [2]string{"A10", "T4|A10"}, [2]string{trace.Nodes[0].Model, trace.Pods[0].Spec})
	}
	_, err := load("accelerator", "gpu_spec")
	require.ErrorContains(t, err, `nodes.csv gives no node a model, but pod "p1" asks for "T4|A10"; put the nodes' models in a column named model`)
	_, err = load("gpu_model,gpu_type", "gpu_spec")
	require.ErrorContains(t, err, "line 1: the header has both gpu_model and gpu_type; rename the right one to model")
	nodes, err := parseNodes("f", []byte("sn,cpu_milli,memory_mib,gpu,gpu_type,model,cpu_model\nn,1,1,1,inference,T4,Xeon\n"))
	require.NoError(t, err)
	require.Equal(t, "T4", nodes[0].Model)
}

func TestAProfilesPodsMayNameACardAsItsNodesDo(t *testing.T) {
	w, err := parseProfile("p", []byte("nodes: [{card: A100-40GB}, {card: A100}]\npods: {vendor: nvidia, models: A100-40GB}"))
	require.NoError(t, err)
	require.Equal(t, []string{"NVIDIA A100-SXM4-40GB"}, allowed(t, w))
}

func TestAModelThatNoCardHasIsRefused(t *testing.T) {
	const profile = "nodes: {card: A100}\npods:\n  - {vendor: nvidia, models: A1000}"
	w, err := parseProfile("p.yaml", []byte(profile))
	require.NoError(t, err)
	_, err = w.Misfits(t.Context())
	require.EqualError(t, err, `p.yaml line 3: models has "A1000", which is part of no card's model; the nodes have "NVIDIA A100-SXM4-80GB"`)

	saved := w.Nodes[0]
	saved.Card.Model = "NVIDIA RTX A1000"
	node, err := saved.Node(t.Context())
	require.NoError(t, err)
	notes, err := w.Misfits(t.Context(), node)
	require.NoError(t, err, "a snapshot's node has it")
	require.Empty(t, notes)
}

func TestPodsThatFitNoNodeAreToldOf(t *testing.T) {
	const nodes = "nodes: [{card: T4, cards: 2, cpu: 8, memory: 8Gi}, {cpu: 64, memory: 64Gi}]\n"
	for pods, want := range map[string]string{
		"vendor: amd":                          "no node has cards of AMD",
		"vendor: nvidia, models: [H100, A10]":  `they name the model "H100" or "A10", but the nodes have "Tesla T4"`,
		"vendor: nvidia, cards: 3":             "no node has 3 cards that suit them",
		"vendor: nvidia, cardMemoryMiB: 15361": "no card that suits them has enough memory",
		"vendor: nvidia, cpu: 9":               "no node that suits them has enough CPU",
		"memory: 65Gi":                         "no node that suits them has enough memory",
	} {
		const fitting = "{vendor: nvidia, models: [H100, t4], cards: 2, cardMemoryMiB: 15360, cpu: 8, memory: 8Gi}, {cpu: 64}"
		w, err := parseProfile("p", []byte(nodes+"pods: ["+fitting+", {count: 3, "+pods+"}]"))
		require.NoError(t, err)
		notes, err := w.Misfits(t.Context())
		require.NoError(t, err)
		require.Equal(t, []string{"3 of 5 pods can never start: " + want}, notes)
	}
	trace := Trace{Nodes: []TraceNode{{"n", 1, 1, 1, "V100-32GB"}}, Pods: []TracePod{{"p", 1, 1, 1, 500, "V100M32"}}}
	notes, err := trace.Workload("").Misfits(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{`1 of 1 pods can never start: they name the model "V100M32", but the nodes have "V100-32GB"`}, notes)
}
