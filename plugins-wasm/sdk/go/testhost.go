package sdk

import "github.com/inlay-scheduler/inlay/plugins-wasm/abi"

// A TestHost stands in for the scheduler in a plugin's unit tests, which need no Wasm. Like the scheduler, it passes
// on only what the manifest lists, and caches scores until the plugin calls [Invalidate]. So a test shows a missing
// label or a missing Invalidate. Tests that use one must not run in parallel. A [QuotaKeeper] needs none: call its
// methods.
type TestHost struct {
	server server
	cache  map[question]Verdict
}

type question struct {
	pod, node string
	epoch     uint64
}

// NewTestHost starts a plugin with a configuration, which may be empty. The error is the plugin's refusal of it.
func NewTestHost(manifest Manifest, plugin Scorer, json string) (*TestHost, error) {
	h := &TestHost{server: newServer(manifest.CloneVT(), plugin, nil), cache: map[question]Verdict{}}
	return h, h.server.configure(encode(&abi.Configuration{Json: []byte(json)}))
}

// Score returns the verdict that the scheduler would act on.
func (h *TestHost) Score(pod *Pod, node *Node) Verdict {
	manifest := h.server.manifest
	pod, node = manifest.PodView(pod), manifest.NodeView(node, pod)
	key := question{string(encode(pod)), string(encode(node)), registered.epoch}
	if _, cached := h.cache[key]; !cached || manifest.Uncacheable {
		h.cache[key] = h.server.plugin.Score(pod, node)
	}
	return h.cache[key]
}

// Assign returns the cards that the plugin names. It panics unless the plugin is an [Assigner].
func (h *TestHost) Assign(pod *Pod, node *Node) []int {
	return h.server.plugin.(Assigner).Assign(h.server.manifest.PodView(pod), h.server.manifest.NodeView(node, pod))
}

// Place tells a [PodWatcher] of a pod, whose Id must be new.
func (h *TestHost) Place(pod *PlacedPod) {
	h.tell(&abi.PodChanges{Placed: []*PlacedPod{h.server.manifest.PlacedView(pod)}})
}

// Remove tells a [PodWatcher] that a placed pod is gone.
func (h *TestHost) Remove(id uint64) { h.tell(&abi.PodChanges{Removed: []uint64{id}}) }

func (h *TestHost) tell(changes *abi.PodChanges) {
	_ = h.server.watch(encode(changes)) // It fails only for a malformed message.
}

func encode(message interface{ MarshalVT() ([]byte, error) }) []byte {
	encoded, _ := message.MarshalVT() // These messages have no field that can fail to encode.
	return encoded
}
