package tenancy

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	allocatedKey   = "hami.io/vgpu-devices-allocated"
	onlySchedulers = "only a scheduler may write a pod's allocation"
)

var (
	wholeCard   = GPU(1, 0, -1)
	writtenKeys = []string{
		allocatedKey, "hami.io/vgpu-devices-to-allocate", "hami.io/dcu-devices-allocated", "hami.io/amd-devices-allocated",
		"hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-phase", "hami.io/bind-time", "inlay.dev/group-next",
	}
)

// foreign returns a pod that no scheduler here will place.
func foreign(name string, annotations map[string]string) *corev1.Pod {
	pod := Pod(name, wholeCard)
	pod.Spec.SchedulerName, pod.Annotations = "another", annotations
	return pod
}

func bindingOf(name string, annotations map[string]string) *corev1.Binding {
	return &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}, Target: corev1.ObjectReference{Name: nodeName}}
}

func forging(r *rig) {
	require.NoError(r, r.create(r.red, foreign("unbound", map[string]string{"hami.io/gpu-scheduler-policy": "spread"})))
	config := rest.CopyConfig(r.admin.Config)
	config.Impersonate.UserName = "system:serviceaccount:kube-system:daemon-set-controller"
	controller := user{PodInterface: kubernetes.NewForConfigOrDie(config).CoreV1().Pods("red")}
	for _, key := range writtenKeys {
		forged := map[string]string{key: "x"}
		r.refused(key+"; remove it", r.create(r.red, foreign("forged", forged)))
		preBound := foreign("pre-bound", forged)
		preBound.Spec.NodeName = nodeName
		r.refused(onlySchedulers, r.create(r.red, preBound))

		patch := fmt.Sprintf("metadata: {annotations: {%s: x}}", key)
		r.refused(onlySchedulers, r.patch(r.red, "unbound", patch))
		r.refused(onlySchedulers, r.patch(r.red, "unbound", patch, "status"))
		r.refused(onlySchedulers, r.red.Bind(r.Context(), bindingOf("unbound", forged), metav1.CreateOptions{}))

		// This controller may bind pods, and copies whatever a template says.
		preBound.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "d", UID: "d", Controller: new(true)}}
		r.refused(onlySchedulers, r.create(controller, preBound))
	}
}

func editing(r *rig) {
	r.placed(r.red, Pod("p", wholeCard))
	for _, value := range []string{"'x,NVIDIA,1,0:;'", "null"} {
		r.refused(allocatedKey+"; leave it", r.patch(r.red, "p", "metadata: {annotations: {"+allocatedKey+": "+value+"}}"))
	}
	r.refused(onlySchedulers, r.patch(r.red, "p", "metadata: {annotations: null}"))
	r.refused("cannot change once the pod has a node", r.patch(r.red, "p", "metadata: {labels: {"+elasticquota.NameLabel+": blue}}"))
	r.refused("preemptible cannot change", r.patch(r.red, "p", "metadata: {labels: {"+elasticquota.PreemptibleLabel+": 'false'}}"))
	require.NoError(r, r.patch(r.red, "p", "metadata: {labels: {app: mine}, annotations: {note: mine}}"))
}

// hamiWrites gives each component the rights to pods and nodes that HAMi's chart does.
func hamiWrites(r *rig) {
	scheduler := r.account("red", "hami-scheduler", "", rule("get list watch patch", "pods", "nodes"), rule("create", "pods/binding"))
	plugin := r.account("red", "hami-device-plugin", "", rule("get list watch create update patch", "pods"), rule("get list update patch", "nodes"))
	require.NoError(r, r.create(r.red, foreign("p", nil)))
	const assignment = "metadata: {labels: {hami.io/vgpu-node: shared}, annotations: {hami.io/vgpu-node: shared, hami.io/bind-phase: allocating, " +
		allocatedKey + ": 'x,NVIDIA,1,0:;', hami.io/vgpu-devices-to-allocate: 'x,NVIDIA,1,0:;'}}"
	r.until("the scheduler assigns a card", func() error { return r.patch(scheduler, "p", assignment) })
	require.NoError(r, scheduler.Bind(r.Context(), bindingOf("p", nil), metav1.CreateOptions{}))
	r.until("the device plugin ends the hand-over", func() error {
		return r.patch(plugin, "p", "metadata: {annotations: {hami.io/bind-phase: success, hami.io/vgpu-devices-to-allocate: ';'}}")
	})
	r.refused(onlySchedulers, r.patch(plugin, "p", "metadata: {annotations: {"+allocatedKey+": ';'}}"))
}

func naming(r *rig) {
	r.waits(r.red, PodOfQuota("blue", "theirs", wholeCard), "quota blue does not take pods of namespace red")
	r.waits(r.red, PodOfQuota(elasticquota.System, "system", wholeCard), "only the pods of system namespaces")
	r.waits(r.red, PodOfQuota(elasticquota.Default, "unbounded", wholeCard), "which has quota red")
	r.waits(r.red, PodOfQuota("rde", "mistyped", wholeCard), "names quota rde, which does not exist")
	require.NoError(r, r.patch(r.red, "mistyped", "metadata: {labels: {"+elasticquota.NameLabel+": red}}"))
	r.bound(r.red, "mistyped")
	r.placed(r.blue, PodOfQuota("blue", "rightful", wholeCard))
}

func resizing(r *rig) {
	resize := func(name, cpu string) error {
		return r.patch(r.red, name, fmt.Sprintf("spec: {containers: [{name: a, resources: {requests: {cpu: %q}, limits: {cpu: %[1]q}}}]}", cpu), "resize")
	}
	r.placed(r.red, Pod("first", Want{}.CPU(1000)))
	r.refused("resizing the pod to 16 cpu would take quota red to 16, but its max is 2", resize("first", "16"))
	require.NoError(r, resize("first", "1200m"))

	// Each of these has room to grow, but only one of them.
	names := []string{"a", "b", "c", "d"}
	for _, name := range names {
		r.placed(r.red, Pod(name, Want{}.CPU(100)))
	}
	var grown atomic.Int32
	var resizes sync.WaitGroup
	for _, name := range names {
		resizes.Go(func() {
			if resize(name, "500m") == nil {
				grown.Add(1)
			}
		})
	}
	resizes.Wait()
	require.EqualValues(r, 1, grown.Load())
	require.NoError(r, resize("first", "100m"))
}

// misplacedShare takes a refusal too, which is what the pods' webhook makes of it.
func misplacedShare(r *rig) {
	const words = "nvidia.com/gpumem is a resource, and limits nothing as an annotation"
	pod := Pod("p", wholeCard)
	pod.Namespace, pod.Annotations["nvidia.com/gpumem"] = "", "3000"
	if _, err := r.red.Create(r.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		r.refused(words, err)
	} else {
		r.waits(r.red, pod, words)
	}
}

func reclaiming(r *rig) {
	for _, name := range []string{"own", "borrowed"} {
		pod := Pod(name, wholeCard)
		pod.Spec.TerminationGracePeriodSeconds = new(int64(0))
		r.placed(r.red, pod)
	}
	r.placed(r.blue, Pod("guaranteed", wholeCard))
	left, err := r.red.List(r.Context(), metav1.ListOptions{})
	require.NoError(r, err)
	require.Len(r, left.Items, 1)
}

func scraping(r *rig, metrics map[string]string) {
	scraper := r.account("blue", "prometheus", "", rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}})
	r.placed(r.blue, Pod("secret-project", wholeCard))
	for address, series := range metrics {
		for token, want := range map[string]int{"": http.StatusUnauthorized, "made-up": http.StatusUnauthorized, r.red.token: http.StatusForbidden} {
			status, body := r.scrape("https://"+address+"/metrics", token)
			require.Equal(r, want, status, body)
			require.NotContains(r, body, series)
		}
		status, body := r.scrape("http://"+address+"/metrics", "")
		require.NotEqual(r, http.StatusOK, status, body)
		status, body = r.scrape("https://"+address+"/metrics", scraper.token)
		require.Equal(r, http.StatusOK, status, body)
		require.Contains(r, body, series)
	}
}
