package deploy

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

func render(t *testing.T, args ...string) (string, error) {
	enabled(t)
	output, err := stock.Helm(t, append([]string{"template", "inlay", "deploy/chart", "--kube-version=1.34.0"}, args...)...).CombinedOutput()
	return string(output), err
}

func TestAWrongValueIsRefusedByName(t *testing.T) {
	for _, value := range []string{
		"agent.backend=intel", "agent.interface=cdi", "quota.reclaim=yes", "queue.policy=lifo", "webhooks.pod=true", "nodeSelector=gpu", "scheduler.replicas=-1", "agent.kubeletDir=kubelet", "image.digest=abc",
	} {
		output, err := render(t, "--set="+value)
		require.Error(t, err, value)
		require.Contains(t, output, regexp.MustCompile(`(\w+)=`).FindStringSubmatch(value)[1])
	}
}

func TestEachRightComesWithItsSwitch(t *testing.T) {
	plain, err := render(t)
	require.NoError(t, err, plain)
	require.Contains(t, plain, "--quota-reclaim=on")
	require.Contains(t, plain, "pods/eviction")
	require.Contains(t, plain, "{name: webhooks, containerPort: 10250}")
	for _, test := range []struct{ value, gives string }{
		{"queue.policy=fifo", "--queue-policy=fifo"},
		{"queue.moveRate=0", "--move-rate=0"},
		{"quota.reclaim=off", "--move-rate=0"},
		{"quota.reclaim=false", "--quota-reclaim=off"},
		{"systemNamespaces={monitoring}", "--system-namespaces=inlay-system,monitoring"},
		{"hamiConfig=inlay: {vendors: {allocatedAnnotation: acme.example/held}}", `k in ["inlay.dev/group-next","acme.example/held"]`},
		{"hamiConfig=inlay: {vendors: [{toAllocateAnnotation: acme.example/due}]}", `k in ["inlay.dev/group-next","acme.example/due"]`},
		{"quota.status=true", "[elasticquotas], verbs: [create, patch]"},
		{"scheduler.pluginPullSecrets={registry}", `resourceNames: ["registry"]`},
		{"deviceConfig.enabled=true", "resources: [daemonsets]"},
		{"qos.enabled=true", "nodeqoss, podqoss], verbs"},
		{"agent.runtimeClassName=gpu", "--nvidia-runtime-class=gpu"},
		{"agent.deviceListStrategy=envvar", "--device-list-strategy=envvar"},
		{"agent.interface=dra", "--interface=dra"},
		{"agent.interface=dra", "kind: DeviceClass"},
		{"agent.interface=dra", "[resourceslices], verbs: [list, watch, create"},
		{"agent.interface=dra,hamiConfig=hygon: {resourceCountName: hygon.com/hcunum}", `extendedResourceName: "hygon.com/hcunum"`},
		{"agent.hookPath=/data", "--hook-path=/data"},
		{"manager.webhookPort=9443", "containerPort: 9443"},
		{"webhooks.nvidia=false", "--disable-webhooks=nvidia"},
		{"qos.undo=true", "nodes/status], verbs"},
		{"monitoring.serviceMonitor=true", "kind: ServiceMonitor"},
		{"monitoring.alerts=true", "{{ $labels.plugin }}"},
		{"monitoring.dashboard=true", "grafana_dashboard"},
	} {
		output, err := render(t, "--set="+test.value)
		require.NoError(t, err, output)
		require.True(t, strings.Contains(output, test.gives) && !strings.Contains(plain, test.gives), test.value)
	}
	for value, takes := range map[string]string{
		"crds.skip={scheduling.sigs.k8s.io}": "name: elasticquotas.", "quota.reclaim=preview": "pods/eviction", "protectAllocations=false": "name: inlay-pods",
	} {
		output, err := render(t, "--set="+value)
		require.NoError(t, err, output)
		require.True(t, strings.Contains(plain, takes) && !strings.Contains(output, takes), value)
	}
	moving, err := render(t, "--set=quota.reclaim=off,queue.moveRate=5")
	require.NoError(t, err, moving)
	require.Contains(t, moving, "pods/eviction")
}

func TestTheAPIServerTakesEveryBackendAndTheBinaryEveryFlag(t *testing.T) {
	c := newCluster(t)
	hamiConfig := "\ufeffnvidia:\r\n  defaultMemory: 100 # {{ \"quoted\" }}\r\n"
	for _, backend := range []string{"auto", "amd", "dcu", "nvidia"} {
		c.install("--values=deploy/whole-cluster.yaml", "--values=test/deploy/testdata/values.yaml", "--set=agent.backend="+backend,
			"--set-file=hamiConfig="+stock.File(t, []byte(hamiConfig)))
	}
	files, err := c.CoreV1().ConfigMaps(stock.Namespace).Get(t.Context(), "inlay-config", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, hamiConfig, files.Data["devices.yaml"])

	agent, err := c.AppsV1().DaemonSets(stock.Namespace).Get(t.Context(), "inlay-agent", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"kubernetes.io/os": "linux", "pool": "1", "example.com/trial": "true"}, agent.Spec.Template.Spec.NodeSelector)
	manager, err := c.AppsV1().Deployments(stock.Namespace).Get(t.Context(), "inlay-manager", metav1.GetOptions{})
	require.NoError(t, err)
	// Flags are parsed before help is given.
	for _, args := range [][]string{agent.Spec.Template.Spec.Containers[0].Args, manager.Spec.Template.Spec.Containers[0].Args} {
		run(t, ".", nil, append(append([]string{binary("inlay")}, args...), "--help")...)
	}
	c.scheduler("--device-config-file=" + stock.File(t, []byte(files.Data["devices.yaml"])))
}
