package test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// An admissionRig is a simulation without a manager, in which tests start their own. Its user is Ada.
type admissionRig struct {
	testing.TB
	kubernetes.Interface
	custom     dynamic.Interface
	config     *rest.Config
	kubeconfig string
}

type manifest = unstructured.Unstructured

// An answer is what the API server said to a write.
type answer struct {
	*manifest
	warnings []string
	err      error
}

type answerKey struct{}

// toAnswer gives each warning to the answer in its request's context.
type toAnswer struct{}

func (toAnswer) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if a, wanted := ctx.Value(answerKey{}).(*answer); wanted {
		a.warnings = append(a.warnings, text)
	}
}

// background runs a program until the test ends.
func background(t testing.TB, program string, args ...string) *exec.Cmd {
	c := command(t, t.TempDir(), program, args...)
	c.Stderr, c.Cancel = t.Output(), func() error { return c.Process.Signal(os.Interrupt) }
	require.NoError(t, c.Start())
	t.Cleanup(func() { _ = c.Wait() })
	return c
}

func startAdmissionRig(t testing.TB, args ...string) *admissionRig {
	r := &admissionRig{TB: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	background(t, "inlayctl", append([]string{"sim", "--no-manager", "--write-kubeconfig", r.kubeconfig}, args...)...)
	r.until("the kubeconfig appears", func() (err error) {
		r.config, err = clientcmd.BuildConfigFromFlags("", r.kubeconfig)
		return err
	})
	r.config.QPS, r.config.WarningHandlerWithContext = -1, toAnswer{}
	return r.as("Ada.L@lab.example")
}

func (r *admissionRig) as(user string) *admissionRig {
	other := *r
	other.config = rest.CopyConfig(r.config)
	other.config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:masters"}}
	other.Interface, other.custom = kubernetes.NewForConfigOrDie(other.config), dynamic.NewForConfigOrDie(other.config)
	return &other
}

func (r *admissionRig) scenario(name string, run func(*admissionRig)) {
	r.TB.(*testing.T).Run(name, func(t *testing.T) {
		own := *r
		own.TB = t
		run(&own)
	})
}

// until tries something until it succeeds.
func (r *admissionRig) until(what string, try func() error) {
	r.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		require.False(r, time.Now().After(deadline), "never happened: %s: %v", what, err)
	}
}

func unless(ok bool, seen ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf("not yet: %v", seen)
}

// launchManager returns a way to kill it.
func (r *admissionRig) launchManager(certDir string, args ...string) (kill func()) {
	manager := background(r, "inlay", append([]string{
		"manager", "--kubeconfig", r.kubeconfig, "--cert-dir", certDir, "--webhook-bind-address=127.0.0.1:0", "--webhook-url=https://localhost:0",
		"--leader-elect=false", "--metrics-bind-address=", "--health-probe-bind-address=",
	}, args...)...)
	return func() {
		require.NoError(r, manager.Process.Kill())
		require.Error(r, manager.Wait())
	}
}

// startManager is launchManager, and waits until both kinds of webhook answer and know the nodes.
func (r *admissionRig) startManager(certDir string, args ...string) (kill func()) {
	kill = r.launchManager(certDir, args...)
	r.until("the webhooks answer", r.probe)
	return kill
}

func (r *admissionRig) probe() error {
	a := r.try(workloadOf("Job", "probe", GPU(200, 0, -1), managed))
	return unless(a.err == nil && a.GetLabels()[kaiwo+"user"] != "" && len(a.warnings) == 1, a.err, a.warnings)
}

func (r *admissionRig) api(m *manifest) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(m.GroupVersionKind())
	return r.custom.Resource(resource).Namespace(m.GetNamespace())
}

func (r *admissionRig) ask(write func(context.Context) (*manifest, error)) *answer {
	a := &answer{}
	a.manifest, a.err = write(context.WithValue(r.Context(), answerKey{}, a))
	return a
}

var serverSideDryRun = []string{metav1.DryRunAll}

// try creates in a dry run.
func (r *admissionRig) try(m *manifest) *answer {
	return r.ask(func(ctx context.Context) (*manifest, error) {
		return r.api(m).Create(ctx, m, metav1.CreateOptions{DryRun: serverSideDryRun})
	})
}

func (r *admissionRig) create(m *manifest) *manifest {
	r.Helper()
	return r.quiet(r.ask(func(ctx context.Context) (*manifest, error) { return r.api(m).Create(ctx, m, metav1.CreateOptions{}) }))
}

// patch takes a merge patch or a JSON patch, in YAML.
func (r *admissionRig) patch(m *manifest, text string, subresource ...string) *answer {
	patch, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(r, err)
	kind := types.MergePatchType
	if patch[0] == '[' {
		kind = types.JSONPatchType
	}
	return r.ask(func(ctx context.Context) (*manifest, error) {
		return r.api(m).Patch(ctx, m.GetName(), kind, patch, metav1.PatchOptions{}, subresource...)
	})
}

// replace is "kubectl replace".
func (r *admissionRig) replace(m *manifest) *answer {
	for {
		stored, err := r.api(m).Get(r.Context(), m.GetName(), metav1.GetOptions{})
		require.NoError(r, err)
		m := m.DeepCopy()
		m.SetResourceVersion(stored.GetResourceVersion())
		a := r.ask(func(ctx context.Context) (*manifest, error) { return r.api(m).Update(ctx, m, metav1.UpdateOptions{}) })
		if !apierrors.IsConflict(a.err) {
			return a
		}
	}
}

func (r *admissionRig) remove(m *manifest) *answer {
	return r.ask(func(ctx context.Context) (*manifest, error) {
		return nil, r.api(m).Delete(ctx, m.GetName(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	})
}

// quiet returns what was admitted without a warning.
func (r *admissionRig) quiet(a *answer) *manifest {
	r.Helper()
	require.NoError(r, a.err)
	require.Empty(r, a.warnings)
	return a.manifest
}

func (r *admissionRig) warned(words string, a *answer) *manifest {
	r.Helper()
	require.NoError(r, a.err)
	require.Contains(r, strings.Join(a.warnings, "\n"), words)
	return a.manifest
}

func (r *admissionRig) refused(words string, a *answer) {
	r.Helper()
	require.ErrorContains(r, a.err, words)
	require.True(r, apierrors.IsForbidden(a.err), a.err)
}

// namespace returns once pods can be made in it.
func (r *admissionRig) namespace(name string, labels map[string]string) {
	_, err := r.CoreV1().Namespaces().Create(r.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
	require.NoError(r, err)
	r.until("the namespace takes pods", func() error { return r.try(within(name, podOf("p", Want{}))).err })
}

// runningPods waits for some pods with labels to run.
func (r *admissionRig) runningPods(count int, selector string) []corev1.Pod {
	r.Helper()
	var list *corev1.PodList
	r.until("the pods run", func() (err error) {
		list, err = r.CoreV1().Pods("").List(r.Context(), metav1.ListOptions{LabelSelector: selector, FieldSelector: "status.phase=Running"})
		require.NoError(r, err)
		return unless(len(list.Items) == count, len(list.Items))
	})
	return list.Items
}

func (r *admissionRig) quota(q *elasticquota.ElasticQuota) *manifest { return r.create(toManifest(q)) }

// installKubeRay takes the CRDs from KubeRay's Go module, which is fetched outside Inlay's so as to change no version in it.
func (r *admissionRig) installKubeRay() {
	const module, sum = "github.com/ray-project/kuberay/ray-operator@v1.8.0", "h1:SJHM2rJs9ldsfQBj1TDiYWchw3IZX20Ni4QOA0d2ZCE="
	download := exec.CommandContext(r.Context(), "go", "mod", "download", "-json", module)
	download.Dir = r.TempDir()
	output, err := download.Output()
	if err != nil {
		Lacks(r, fmt.Sprintf("the Go module %s (%v: %s)", module, err, output))
	}
	var fetched struct{ Dir, Sum string }
	require.NoError(r, json.Unmarshal(output, &fetched))
	require.Equal(r, sum, fetched.Sum)
	for _, plural := range []string{"rayjobs", "rayservices"} {
		text, err := os.ReadFile(filepath.Join(fetched.Dir, "config", "crd", "bases", "ray.io_"+plural+".yaml"))
		require.NoError(r, err)
		definition := parse(string(text))
		_, err = r.api(definition).Create(r.Context(), definition, metav1.CreateOptions{})
		require.NoError(r, err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse(text string) *manifest {
	return must(runtime.Decode(unstructured.UnstructuredJSONScheme, must(yaml.YAMLToJSON([]byte(text))))).(*manifest)
}

func toManifest(object runtime.Object) *manifest {
	return &manifest{Object: must(runtime.DefaultUnstructuredConverter.ToUnstructured(object))}
}
