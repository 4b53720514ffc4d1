package deploy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

func (c *cluster) as(user rest.ImpersonationConfig) kubernetes.Interface {
	config := rest.CopyConfig(c.Config)
	config.Impersonate = user
	return kubernetes.NewForConfigOrDie(config)
}

func account(namespace, name string) rest.ImpersonationConfig {
	return rest.ImpersonationConfig{UserName: "system:serviceaccount:" + namespace + ":" + name}
}

func TestClaimsAndSlicesAreOnlyTheirWritersToWrite(t *testing.T) {
	enabled(t)
	c := &cluster{t: t}
	c.Cluster, c.apiServer = stock.Start(t, "--feature-gates=DRAConsumableCapacity=true,DRAExtendedResource=true", "--disable-admission-plugins=ServiceAccount")
	c.install("--set=agent.interface=dra")
	t.Run("a tenant", func(t *testing.T) { tenantsClaims(t, c) })
	t.Run("an agent", func(t *testing.T) { agentsSlices(t, c) })
}

func tenantsClaims(t *testing.T, c *cluster) {
	const namespace = metav1.NamespaceDefault
	ctx, create, named := t.Context(), metav1.CreateOptions{}, metav1.ObjectMeta{Name: "tenant"}
	everything := []rbacv1.PolicyRule{{APIGroups: []string{"", resourcev1.GroupName}, Resources: []string{"*"}, Verbs: []string{"*"}}}
	_, err := c.RbacV1().Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: named, Rules: everything}, create)
	require.NoError(t, err)
	_, err = c.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: named.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: named.Name}},
	}, create)
	require.NoError(t, err)
	tenant, scheduler := c.as(rest.ImpersonationConfig{UserName: named.Name}), c.as(account(stock.Namespace, "inlay-scheduler"))
	controller := c.as(account(metav1.NamespaceSystem, "resource-claim-controller"))

	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: "c"}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "r", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: dra.Name}}}
	uncharged := claim.DeepCopy()
	uncharged.Annotations = map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"}
	try := func(as kubernetes.Interface) error {
		_, err := as.ResourceV1().ResourceClaims(namespace).Create(ctx, uncharged, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	const annotation = "only a scheduler may write the annotation"
	c.apiServer.Await(t, "the policy and the role count", func() bool {
		err := try(tenant)
		return err != nil && strings.Contains(err.Error(), annotation)
	})
	require.ErrorContains(t, try(controller), annotation)
	require.NoError(t, try(scheduler))

	_, err = tenant.ResourceV1().ResourceClaims(namespace).Create(ctx, claim, create)
	require.NoError(t, err)
	const allocation = `{"status": {"allocation": {"devices": {"results": [{"request": "r", "driver": "gpu.inlay.dev", "pool": "n", "device": "d"}]}}}}`
	const freed, unprotected = `{"status": {"allocation": null}}`, `{"metadata": {"finalizers": null}}`
	for _, step := range []struct {
		as             kubernetes.Interface
		patch, refusal string
	}{
		{tenant, `{"metadata": {"annotations": {"resource.kubernetes.io/extended-resource-claim": "true"}}}`, annotation},
		{tenant, allocation, "may change a claim's status.allocation"},
		{scheduler, `{"metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]}}`, ""},
		{scheduler, allocation, ""},
		{tenant, `{"metadata": {"labels": {"mine": "yes"}}}`, ""},
		{tenant, freed, "may change a claim's status.allocation"},
		{tenant, unprotected, "keeps the finalizer"},
		{controller, freed, ""},
		{tenant, unprotected, ""},
	} {
		var subresource []string
		if strings.HasPrefix(step.patch, `{"status"`) {
			subresource = []string{"status"}
		}
		_, err := step.as.ResourceV1().ResourceClaims(namespace).Patch(ctx, claim.Name, types.MergePatchType, []byte(step.patch), metav1.PatchOptions{}, subresource...)
		if step.refusal == "" {
			require.NoError(t, err, step.patch)
		} else {
			require.ErrorContains(t, err, step.refusal, step.patch)
		}
	}

	_, err = tenant.CoreV1().Pods(namespace).Create(ctx, testkit.Pod("p", fifth), create)
	require.NoError(t, err)
	patchPod := func(as kubernetes.Interface, status string) error {
		_, err := as.CoreV1().Pods(namespace).Patch(ctx, "p", types.MergePatchType, []byte(`{"status": `+status+`}`), metav1.PatchOptions{}, "status")
		return err
	}
	const mapping = `{"extendedResourceClaimStatus": {"resourceClaimName": "c", "requestMappings": [{"containerName": "a", "resourceName": "nvidia.com/gpu", "requestName": "r"}]}}`
	require.ErrorContains(t, patchPod(tenant, mapping), "only a scheduler may write a pod's status.extendedResourceClaimStatus")
	require.NoError(t, patchPod(scheduler, mapping))
	require.NoError(t, patchPod(tenant, `{"phase": "`+string(corev1.PodFailed)+`"}`))
}

func agentsSlices(t *testing.T, c *cluster) {
	user := account(stock.Namespace, "inlay-agent")
	user.Extra = map[string][]string{"authentication.kubernetes.io/node-name": {"own"}}
	ctx, agent := t.Context(), c.as(user).ResourceV1().ResourceSlices()
	create := func(slice *resourcev1.ResourceSlice, dryRun ...string) error {
		_, err := agent.Create(ctx, slice, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	c.apiServer.Await(t, "the policy counts", func() bool {
		err := create(testkit.AgentSlice("other", 1, 1000), metav1.DryRunAll)
		return err != nil && strings.Contains(err.Error(), "only its own node")
	})
	driver, pool := testkit.AgentSlice("own", 1, 1000), testkit.AgentSlice("own", 1, 1000)
	driver.Spec.Driver, pool.Spec.Pool.Name = "gpu.nvidia.com", "other"
	require.ErrorContains(t, create(driver), "only its own node's pool")
	require.ErrorContains(t, create(pool), "only its own node's pool")
	require.NoError(t, create(testkit.AgentSlice("own", 1, 1000)))
	_, err := c.ResourceV1().ResourceSlices().Create(ctx, testkit.AgentSlice("other", 1, 1000), metav1.CreateOptions{})
	require.NoError(t, err)
	withdraw := func(node string) error {
		return agent.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	}
	require.ErrorContains(t, withdraw("other"), "only its own node")
	require.NoError(t, withdraw("own"))
}
