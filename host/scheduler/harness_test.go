package scheduler

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/kube/recorder"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/sim/stepping"
	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

// patience is far below the five minutes after which upstream retries a pod that nothing has woken.
const patience = time.Minute

const (
	nvidiaKey = "hami.io/vgpu-devices-allocated"
	dcuKey    = "hami.io/dcu-devices-allocated"
	amdKey    = "hami.io/amd-devices-allocated"
	a10       = `[{"id":"GPU-a","count":10,"devmem":24000,"devcore":100,"type":"NVIDIA A10","health":true}]`
	k100      = "DCU-a,4,32768,100,DCU-K100,0,true:"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

// A rig is the real scheduler and module on a cluster in memory.
type rig struct {
	*scheduler
	t       *testing.T
	client  *memapi.Client
	pods    typedcore.PodInterface
	options Options
	// configYAML is a KubeSchedulerConfiguration, less its header.
	configYAML string
	// prepared may change the scheduler before it runs.
	prepared func()
	stop     func()
	// clock is set if the scheduler runs in virtual time, and only when the test waits for something.
	clock  *clocktesting.FakePassiveClock
	settle stepping.Settle
	// In virtual time, distort may change what the scheduler sees of a pod, or hide an event by returning nil, and events may
	// take the place of the API for those that it writes.
	distort func(pod *corev1.Pod, deleted bool) *corev1.Pod
	events  events.EventRecorderLogger
}

func skipVirtualTimeIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("virtual time runs on one goroutine, so the race detector has nothing to find")
	}
}

// virtual is for before the first pod.
func (r *rig) virtual() *rig {
	skipVirtualTimeIfShort(r.t)
	r.clock = clocktesting.NewFakePassiveClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	r.client.PassiveClock = r.clock
	return r
}

// A driver is driven by the test itself.
type driver struct {
	*memapi.Client
	distort func(*corev1.Pod, bool) *corev1.Pod
}

func (d driver) Follow(ctx context.Context, resource schema.GroupVersionResource, f func(runtime.Object, bool)) {
	d.Client.Follow(ctx, resource, func(object runtime.Object, deleted bool) {
		if pod, isPod := object.(*corev1.Pod); !isPod || d.distort == nil {
			f(object, deleted)
		} else if seen := d.distort(pod.DeepCopy(), deleted); seen != nil {
			f(seen, deleted)
		}
	})
}

func (driver) Drive(context.Context, stepping.Settle) error { return nil }

// pass lets some virtual time go by.
func (r *rig) pass(d time.Duration) {
	until := r.clock.Now().Add(d)
	for next := r.settle(); !next.IsZero() && !next.After(until); next = r.settle() {
		r.clock.SetTime(next)
	}
	r.clock.SetTime(until)
	r.settle()
}

// onLoop calls f between two attempts.
func (r *rig) onLoop(f func()) {
	r.t.Helper()
	require.NoError(r.t, r.loop.Between(r.t.Context(), f))
}

func newRig(t *testing.T, nodes ...*corev1.Node) *rig {
	t.Helper()
	r := &rig{t: t, client: memapi.New(), options: Options{CacheDir: wasmtest.CacheDir(t), NoEvents: true}}
	r.pods = r.client.CoreV1().Pods(metav1.NamespaceDefault)
	for _, node := range nodes {
		r.addNode(node)
	}
	return r
}

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func configFile(t *testing.T, body string) string {
	t.Helper()
	return file(t, "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"+body)
}

var builtIns struct {
	sync.Once
	runtime *sandbox.Runtime
}

// withBuiltIns spares each rig the validation of the built-in modules, which takes longer than most tests.
func withBuiltIns(t *testing.T) *sandbox.Runtime {
	builtIns.Do(func() {
		ctx := context.WithoutCancel(t.Context())
		runtime, err := sandbox.NewRuntime(ctx, sandbox.Options{CacheDir: wasmtest.CacheDir(t)})
		require.NoError(t, err)
		for _, read := range []func() ([]byte, error){builtin.Device, builtin.Quota, builtin.Queue} {
			wasm, err := read()
			require.NoError(t, cmp.Or(err, runtime.Keep(ctx, wasm)))
		}
		builtIns.runtime = runtime
	})
	return builtIns.runtime
}

func (r *rig) start() *rig {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.t.Context())
	var err error
	options := r.options
	if options.CacheDir == wasmtest.CacheDir(r.t) {
		options.runtime = withBuiltIns(r.t)
	}
	r.scheduler, err = prepare(ctx, options, configFile(r.t, r.configYAML), r.options.CustomResources != nil)
	require.NoError(r.t, err)
	if r.clock != nil {
		r.stop = cancel
		r.t.Cleanup(cancel)
		recorders, err := recorder.Start(ctx, r.client)
		require.NoError(r.t, err)
		if r.events != nil {
			recorders = func(string) events.EventRecorderLogger { return r.events }
		}
		r.settle, err = r.connectStepped(ctx, driver{r.client, r.distort}, recorders)
		require.NoError(r.t, err)
		return r
	}
	run, err := r.connectClient(ctx, r.client)
	require.NoError(r.t, err)
	if r.prepared != nil {
		r.prepared()
	}
	var running sync.WaitGroup
	running.Go(run)
	r.stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
	return r
}

// eventually waits for a condition. In virtual time it goes on to the scheduler's next timer while that does not hold.
func (r *rig) eventually(what string, condition func() bool) {
	r.t.Helper()
	if r.clock == nil {
		r.reallyEventually(what, condition)
		return
	}
	const rounds = 1000
	deadline := r.clock.Now().Add(patience)
	for range rounds {
		r.settle()
		if condition() {
			return
		}
		// The condition may have changed something.
		if next := r.settle(); !next.IsZero() && next.Before(deadline) {
			r.clock.SetTime(next)
		}
	}
	r.never(what)
}

func (r *rig) never(what string) {
	r.t.Helper()
	for _, pod := range r.list() {
		r.t.Log(pod.Name, pod.Spec.NodeName, pod.DeletionTimestamp, message(&pod))
	}
	require.Fail(r.t, "never happened: "+what)
}

func (r *rig) reallyEventually(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.never(what)
		}
	}
}

func (r *rig) addNode(node *corev1.Node) {
	r.t.Helper()
	_, err := r.client.CoreV1().Nodes().Create(r.t.Context(), node, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

func (r *rig) node(name string) *corev1.Node {
	r.t.Helper()
	node, err := r.client.CoreV1().Nodes().Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return node
}

// annotate removes the annotation for "".
func (r *rig) annotate(node, key, value string) {
	r.t.Helper()
	patch := hami.MetadataPatch{Annotations: map[string]*string{key: nil}}
	if value != "" {
		patch.Annotations[key] = &value
	}
	_, err := r.client.CoreV1().Nodes().Patch(r.t.Context(), node, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	require.NoError(r.t, err)
}

func (r *rig) create(pods ...*corev1.Pod) {
	r.t.Helper()
	for _, pod := range pods {
		_, err := r.client.CoreV1().Pods(pod.Namespace).Create(r.t.Context(), pod, metav1.CreateOptions{})
		require.NoError(r.t, err)
	}
}

// pod returns nil for a pod that is gone.
func (r *rig) pod(name string) *corev1.Pod {
	pod, _ := r.pods.Get(r.t.Context(), name, metav1.GetOptions{})
	return pod
}

func (r *rig) update(name string, edit func(*corev1.Pod)) {
	r.t.Helper()
	r.eventually("an update of "+name, func() bool {
		pod := r.pod(name)
		edit(pod)
		_, err := r.pods.Update(r.t.Context(), pod, metav1.UpdateOptions{})
		return err == nil
	})
}

func (r *rig) remove(name string) {
	r.t.Helper()
	require.NoError(r.t, r.pods.Delete(r.t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
}

func (r *rig) list() []corev1.Pod {
	list, err := r.pods.List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	return list.Items
}

// message is why a pod waits, or "".
func message(pod *corev1.Pod) string {
	if _, condition := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); condition != nil {
		return condition.Message
	}
	return ""
}

// submit returns the pod once it is bound or refused.
func (r *rig) submit(pod *corev1.Pod) (decided *corev1.Pod) {
	r.t.Helper()
	r.create(pod)
	r.eventually("a decision on "+pod.Name, func() bool {
		decided = r.pod(pod.Name)
		return decided.Spec.NodeName != "" || message(decided) != ""
	})
	return decided
}

func (r *rig) placed(pod *corev1.Pod) *corev1.Pod {
	r.t.Helper()
	pod = r.submit(pod)
	require.NotEmpty(r.t, pod.Spec.NodeName, "%s: %s", pod.Name, message(pod))
	return pod
}

func (r *rig) refused(pod *corev1.Pod, reason string) {
	r.t.Helper()
	pod = r.submit(pod)
	require.Empty(r.t, pod.Spec.NodeName, pod.Name)
	require.Contains(r.t, message(pod), reason)
}

func (r *rig) bound(name string) (pod *corev1.Pod) {
	r.t.Helper()
	r.eventually(name+" is bound", func() bool {
		pod = r.pod(name)
		return pod.Spec.NodeName != ""
	})
	return pod
}

func (r *rig) awaitEvent(reason, note string) {
	r.t.Helper()
	if r.clock != nil {
		r.pass(0)
	}
	r.reallyEventually("an event "+reason+" with "+note, func() bool {
		events, err := r.client.EventsV1().Events("").List(r.t.Context(), metav1.ListOptions{})
		require.NoError(r.t, err)
		for _, event := range events.Items {
			if event.Reason == reason && strings.Contains(event.Note, note) {
				return true
			}
		}
		return false
	})
}

// holding makes a pod one that some scheduler has already placed.
func holding(pod *corev1.Pod, node, key, rows string) *corev1.Pod {
	pod.Spec.NodeName, pod.Spec.SchedulerName = node, "hami-scheduler"
	if key != "" {
		pod.Annotations[key], pod.Annotations[hami.NodeKey] = rows, node
	}
	return pod
}

// cardAnnotations leaves out the one that every placed pod gets.
func cardAnnotations(pod *corev1.Pod) map[string]string {
	delete(pod.Annotations, explanation.DecisionKey)
	return pod.Annotations
}

func annotated(pod *corev1.Pod, pairs ...string) *corev1.Pod {
	for i := 0; i < len(pairs); i += 2 {
		pod.Annotations[pairs[i]] = pairs[i+1]
	}
	return pod
}

func on(node string, pod *corev1.Pod) *corev1.Pod {
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	return pod
}
