package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/host/agent/internal/containerspec"
	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/node/backends"
)

const nodeName = "n"

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	m.Run()
}

// A rig is the real agent, with two fake cards, a fake kubelet and a cluster in memory.
type rig struct {
	t       *testing.T
	dir     string
	client  *fake.Clientset
	vendor  *hami.Vendor
	options Options
	kubelet *fakeKubelet
	stop    func()
}

func newRig(t *testing.T, card string) *rig {
	t.Parallel()
	return newSerialRig(t, card)
}

func newSerialRig(t *testing.T, card string) *rig {
	model, err := hal.FindCard(card)
	require.NoError(t, err)
	dir, err := os.MkdirTemp("", "inlay-") //nolint:usetesting // t.TempDir's path is too long for a socket.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r := &rig{
		t: t, dir: dir, kubelet: startKubelet(t, dir), vendor: hami.DefaultVendors().Find(string(model.Vendor)),
		client: fake.NewSimpleClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}),
	}
	r.options = Options{NodeName: nodeName, KubeletDir: dir, StateDir: dir}
	r.options.Hardware = backends.Options{Backend: "fake", FakeCard: card, FakeCount: 2, FakeScript: r.script(""), Timeout: 200 * time.Millisecond}
	return r
}

func (r *rig) write(name, content string) string {
	path := filepath.Join(r.dir, name)
	require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(r.t, os.WriteFile(path+".new", []byte(content), 0o644))
	require.NoError(r.t, os.Rename(path+".new", path))
	return path
}

func (r *rig) read(path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(r.t, err)
	return string(text)
}

func (r *rig) script(steps string) string { return r.write("script.yaml", "steps: ["+steps+"]") }

// launch returns a check that the agent still runs.
func (r *rig) launch() (running func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, r.client, r.options) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(r.t, <-ended)
		r.kubelet.forget()
	})
	r.t.Cleanup(r.stop)
	return func() { require.Empty(r.t, ended, "the agent has ended") }
}

func (r *rig) start() *rig {
	running := r.launch()
	r.eventually("the agent registers", func() bool {
		running()
		return r.kubelet.plugin(string(r.vendor.Count)) != nil && r.node().Annotations[hami.HandOverKey] == "agent"
	})
	return r
}

func (r *rig) eventually(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		require.False(r.t, time.Now().After(deadline), "never happened: %s", what)
	}
}

func (r *rig) node() *corev1.Node {
	node, err := r.client.CoreV1().Nodes().Get(r.t.Context(), nodeName, metav1.GetOptions{})
	require.NoError(r.t, err)
	return node
}

// patchNode is strategic, which sets it apart from the agent's writes.
func (r *rig) patchNode(patch hami.MetadataPatch) {
	_, err := r.client.CoreV1().Nodes().Patch(r.t.Context(), nodeName, types.StrategicMergePatchType, patch.JSON(), metav1.PatchOptions{})
	require.NoError(r.t, err)
}

func (r *rig) annotate(key, value string) {
	r.patchNode(hami.MetadataPatch{Annotations: map[string]*string{key: &value}})
}

func (r *rig) status() agentstatus.Status {
	status, err := agentstatus.Of(r.node())
	require.NoError(r.t, err)
	return ptr.Deref(status, agentstatus.Status{Devices: -1})
}

func (r *rig) cards() []hami.Card {
	cards, err := hami.DecodeCards(r.node().Annotations[r.vendor.RegisterKey])
	require.NoError(r.t, err)
	return cards
}

// awaitHealth waits for the registration and the kubelet to show these cards.
func (r *rig) awaitHealth(want ...bool) {
	r.t.Helper()
	r.eventually(fmt.Sprint("the cards' health is ", want), func() bool {
		cards, slots := r.cards(), 0
		for _, card := range cards {
			if card.Healthy {
				slots += int(card.Slots)
			}
		}
		return slices.EqualFunc(cards, want, func(c hami.Card, healthy bool) bool { return c.Healthy == healthy }) &&
			len(r.kubelet.healthy(string(r.vendor.Count))) == slots
	})
}

// bind creates a pod as a scheduler leaves it. In its rows, $0 and $1 stand for the cards' ids.
func (r *rig) bind(pod *corev1.Pod, rows string) *corev1.Pod {
	if strings.Contains(rows, "$") {
		for i, card := range r.cards() {
			rows = strings.ReplaceAll(rows, fmt.Sprint("$", i), card.ID)
		}
	}
	pod.UID, pod.Spec.NodeName = uuid.NewUUID(), nodeName
	if a := pod.Annotations; rows != "" {
		a[hami.NodeKey], a[hami.BindPhaseKey], a[hami.BindTimeKey] = nodeName, hami.PhaseAllocating, fmt.Sprint(time.Now().Unix())
		a[r.vendor.AllocatedKey], a[r.vendor.ToAllocateKey] = rows, rows
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}}
	}
	pod, err := r.client.CoreV1().Pods(pod.Namespace).Create(r.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return pod
}

func (r *rig) pod(name string) *corev1.Pod {
	pod, err := r.client.CoreV1().Pods(metav1.NamespaceDefault).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return pod
}

func (r *rig) patchPod(name, patch string) {
	_, err := r.client.CoreV1().Pods(metav1.NamespaceDefault).Patch(r.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(r.t, err)
}

func (r *rig) setPhase(name string, phase corev1.PodPhase) {
	r.patchPod(name, fmt.Sprintf(`{"status": {"phase": %q}}`, phase))
}

func (r *rig) awaitMark(name, phase string) {
	r.t.Helper()
	r.eventually(name+" is marked "+phase, func() bool { return r.pod(name).Annotations[hami.BindPhaseKey] == phase })
}

// ask makes the kubelet's call for a container with that many cards.
func (r *rig) ask(cards int) (*containerspec.Equipment, error) {
	return r.kubelet.allocate(string(r.vendor.Count), r.kubelet.healthy(string(r.vendor.Count))[:cards]...)
}

// save writes the checkpoint of a kubelet that has the answers for these containers.
func (r *rig) save(pod *corev1.Pod, containers ...string) {
	var entries []string
	for _, name := range containers {
		entries = append(entries, fmt.Sprintf(`{"PodUID":%q,"ContainerName":%q,"ResourceName":%q,"DeviceIDs":{"-1":["slot"]}}`, pod.UID, name, r.vendor.Count))
	}
	r.write("device-plugins/kubelet_internal_checkpoint", `{"Data":{"PodDeviceEntries":[`+strings.Join(entries, ",")+`]},"Checksum":1}`)
}

func (r *rig) restartKubelet() {
	r.kubelet.stop()
	r.kubelet = startKubelet(r.t, r.dir)
	r.awaitHealth(true, true)
}

// admit takes a pod from its Binding to running, and returns what each container with cards got.
func (r *rig) admit(pod *corev1.Pod, rows string) (all []*containerspec.Equipment) {
	r.t.Helper()
	requests, err := hami.DefaultVendors().Requests(r.bind(pod, rows))
	require.NoError(r.t, err)
	for _, request := range requests {
		equipment, err := r.ask(int(request.Count))
		require.NoError(r.t, err)
		all = append(all, equipment)
	}
	r.awaitMark(pod.Name, hami.PhaseSuccess)
	r.setPhase(pod.Name, corev1.PodRunning)
	return all
}

func (r *rig) refuse(pod *corev1.Pod, rows string, cards int, cause string) {
	r.t.Helper()
	r.bind(pod, rows)
	_, err := r.ask(cards)
	require.ErrorContains(r.t, err, cause)
	if rows != "" {
		r.awaitMark(pod.Name, hami.PhaseFailed)
	}
	r.setPhase(pod.Name, corev1.PodFailed)
}

// notes returns those of the events about an object.
func (r *rig) notes(name string) (notes []string) {
	events, err := r.client.EventsV1().Events("").List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, event := range slices.DeleteFunc(events.Items, func(e eventsv1.Event) bool { return e.Regarding.Name != name }) {
		notes = append(notes, event.Reason+": "+event.Note)
	}
	return notes
}

func (r *rig) awaitNote(name, note string) {
	r.t.Helper()
	r.eventually(name+" hears "+note, func() bool { return slices.Contains(r.notes(name), note) })
}

func files(e *containerspec.Equipment) (paths []string) {
	for _, file := range e.Devices {
		paths = append(paths, file.ContainerPath+" "+file.Permissions)
	}
	return paths
}

// mounts maps each path in the container to the host's, with " ro" if it is read-only.
func mounts(e *containerspec.Equipment) map[string]string {
	paths := map[string]string{}
	for _, m := range e.Mounts {
		if paths[m.ContainerPath] = m.HostPath; m.ReadOnly {
			paths[m.ContainerPath] += " ro"
		}
	}
	return paths
}

// vdcu returns the file that a container sees.
func (r *rig) vdcu(e *containerspec.Equipment) string {
	r.t.Helper()
	folder, readOnly := strings.CutSuffix(mounts(e)["/etc/vdev/docker"], " ro")
	require.True(r.t, readOnly)
	return r.read(folder, "vdev0.conf")
}
