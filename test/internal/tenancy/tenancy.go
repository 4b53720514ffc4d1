// Package tenancy holds what a user with rights to the pods of one namespace must not be able to do. The same cases
// run against the chart and against the simulation.
package tenancy

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

const nodeName = "shared"

// FreeAddress returns one on loopback for a daemon's metrics.
func FreeAddress(t testing.TB) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// A rig is a cluster with one node of two cards and two teams. Each has a namespace, and a quota with a min of one card.
type rig struct {
	*testing.T
	admin     *stock.Cluster
	red, blue user
}

type user struct {
	typedcore.PodInterface
	token string
}

// Run needs a cluster without nodes, in which Inlay runs. Metrics maps each daemon's address to a series that it serves.
func Run(t *testing.T, admin *stock.Cluster, metrics map[string]string) {
	r := &rig{T: t, admin: admin}
	node := Node(nodeName, "T4", 2)
	node.Labels["inlay.dev/enabled"] = "true"
	_, err := admin.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
	r.red, r.blue = r.team("red"), r.team("blue")
	for _, test := range []struct {
		name string
		run  func(*rig)
	}{
		{"an allocation cannot be forged", forging},
		{"a running pod's allocation and quota cannot be edited", editing},
		{"HAMi's scheduler and device plugin still write theirs", hamiWrites},
		{"a label spends no other team's quota", naming},
		{"a resize stays within the max", resizing},
		{"a share written as an annotation gets no card", misplacedShare},
		{"a min is taken back from a borrower", reclaiming},
		{"metrics need the right to get them", func(r *rig) { scraping(r, metrics) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			own := *r
			own.T = t
			test.run(&own)
		})
		for _, team := range []user{r.red, r.blue} {
			require.NoError(t, team.DeleteCollection(t.Context(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{}))
		}
	}
}

func (r *rig) team(name string) user {
	ctx, create := r.Context(), metav1.CreateOptions{}
	_, err := r.admin.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create)
	require.NoError(r, err)
	_, err = r.admin.CoreV1().ServiceAccounts(name).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, create)
	require.True(r, err == nil || apierrors.IsAlreadyExists(err), err)

	q := ElasticQuota(name, "inlay.dev/gpu-milli=1k", "inlay.dev/gpu-milli=2k cpu=2", fmt.Sprintf("namespaces: [%q]", name))
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(q)
	require.NoError(r, err)
	_, err = r.admin.Dynamic.Resource(elasticquota.Resource).Namespace(q.Namespace).Apply(ctx, name, &unstructured.Unstructured{Object: object}, metav1.ApplyOptions{FieldManager: "test"})
	require.NoError(r, err)

	team := r.account(name, "user", name, rule("*", "pods", "pods/status", "pods/resize", "pods/binding"))
	r.until("the team's role counts", func() error {
		_, err := team.List(ctx, metav1.ListOptions{})
		return err
	})
	return team
}

func rule(verbs string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: resources, Verbs: strings.Fields(verbs)}
}

// account returns a client for the pods of a new account's namespace. Its rules hold in a scope, which is "" for the cluster.
func (r *rig) account(namespace, name, scope string, rules ...rbacv1.PolicyRule) user {
	ctx, create, named := r.Context(), metav1.CreateOptions{}, metav1.ObjectMeta{Name: namespace + "-" + name}
	_, err := r.admin.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, create)
	require.NoError(r, err)
	_, err = r.admin.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: named, Rules: rules}, create)
	require.NoError(r, err)
	role, subjects := rbacv1.RoleRef{Kind: "ClusterRole", Name: named.Name}, []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: namespace, Name: name}}
	if scope == "" {
		_, err = r.admin.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: named, RoleRef: role, Subjects: subjects}, create)
	} else {
		_, err = r.admin.RbacV1().RoleBindings(scope).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: named, RoleRef: role, Subjects: subjects}, create)
	}
	require.NoError(r, err)
	token, err := r.admin.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, create)
	require.NoError(r, err)
	config := rest.AnonymousClientConfig(r.admin.Config)
	config.BearerToken, config.WarningHandler = token.Status.Token, rest.NoWarnings{}
	return user{kubernetes.NewForConfigOrDie(config).CoreV1().Pods(namespace), token.Status.Token}
}

func (r *rig) until(what string, try func() error) {
	r.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		require.False(r, time.Now().After(deadline), "never happened: %s: %v", what, err)
	}
}

func (r *rig) create(as user, pod *corev1.Pod) error {
	pod.Namespace = ""
	_, err := as.Create(r.Context(), pod, metav1.CreateOptions{})
	return err
}

// patch takes a strategic merge patch in YAML.
func (r *rig) patch(as user, name, text string, subresource ...string) error {
	patch, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(r, err)
	_, err = as.Patch(r.Context(), name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, subresource...)
	return err
}

func (r *rig) refused(words string, err error) {
	r.Helper()
	require.ErrorContains(r, err, words)
	require.True(r, apierrors.IsForbidden(err), err)
}

// decided creates a pod, and returns it once it is bound or has been told why not.
func (r *rig) decided(as user, pod *corev1.Pod) (stored *corev1.Pod, why string) {
	r.Helper()
	require.NoError(r, r.create(as, pod))
	r.until("a decision on "+pod.Name, func() (err error) {
		stored, err = as.Get(r.Context(), pod.Name, metav1.GetOptions{})
		require.NoError(r, err)
		for _, condition := range stored.Status.Conditions {
			if condition.Type == corev1.PodScheduled {
				why = condition.Message
				return nil
			}
		}
		return fmt.Errorf("its status is %v", stored.Status)
	})
	return stored, why
}

func (r *rig) waits(as user, pod *corev1.Pod, words string) {
	r.Helper()
	stored, why := r.decided(as, pod)
	require.Empty(r, stored.Spec.NodeName)
	require.Contains(r, why, words)
}

func (r *rig) placed(as user, pod *corev1.Pod) {
	r.Helper()
	require.NoError(r, r.create(as, pod))
	r.bound(as, pod.Name)
}

func (r *rig) bound(as user, name string) {
	r.Helper()
	r.until(name+" is bound", func() error {
		pod, err := as.Get(r.Context(), name, metav1.GetOptions{})
		if err == nil && pod.Spec.NodeName == "" {
			return fmt.Errorf("its conditions are %v", pod.Status.Conditions)
		}
		return err
	})
}

// scrape returns 0 and the error if there is no answer.
func (r *rig) scrape(url, token string) (status int, body string) {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, url, nil)
	require.NoError(r, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // A refusal of plain HTTP ends with a reset.
	return response.StatusCode, string(text)
}
