package deviceconfig

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestANodeMovesOneSafeStepAtATime(t *testing.T) {
	const a, b, chart = "gpu.a", "gpu.b", "chart"
	var (
		deleted    = func(c *config) { c.SetDeletionTimestamp(new(metav1.Now())); c.daemonSet = nil }
		deselected = func(c *config) { c.spec.Selector = map[string]string{"pool": "other"} }
		withModule = func(c *config) { c.spec.UseInTreeDrivers, c.module = false, c.wantedModule() }
		toInTree   = func(c *config) { c.module, c.daemonSet = c.wantedModule(), nil }
		noKMM      = func(c *config) { c.failure = errNoKMM }
		mistyped   = func(c *config) { deselected(c); c.invalid = errors.New("bad selector") }
		replaced   = func(c *config) { c.daemonSet = nil }
		recreated  = func(c *config) { c.daemonSet.UID = "new" }
	)
	type changes = []func(*config)
	for _, test := range []struct {
		name string
		// a is the older of two configs that select the node.
		a           changes
		from, want  marks
		pod, rival  string
		loaded      bool
		wantRunning int
		// wantB is what b says of the node.
		wantB string
	}{
		{name: "the older gets a free node", want: marks{holder: a}, wantB: "n1 belongs to DeviceConfig gpu/a"},
		{name: "the younger keeps what it has", from: marks{b, b}, want: marks{b, b}},
		{name: "lost labels go back to the pod's config", pod: b, want: marks{holder: b}},
		{name: "one that cannot run takes nothing", a: changes{noKMM}, want: marks{holder: b}},
		{name: "but keeps what it has", a: changes{noKMM}, from: marks{a, a}, want: marks{a, a}, wantB: "belongs"},
		{name: "a bad selector stops nothing", a: changes{mistyped}, from: marks{a, a}, want: marks{a, a}, wantB: "belongs"},
		{name: "the chart's agent goes first", from: marks{holder: b}, pod: chart, want: marks{holder: b}, wantB: "waits for pod gpu/chart to end"},
		{name: "and then the plugin runs", from: marks{holder: b}, want: marks{b, b}},
		{name: "its own pod is no obstacle", from: marks{holder: b}, pod: b, want: marks{b, b}},
		{name: "that of its former DaemonSet is", a: changes{recreated}, from: marks{holder: a}, pod: a, want: marks{holder: a}, wantB: "belongs"},
		{name: "a DaemonSet is replaced with no node running", a: changes{replaced}, from: marks{a, a}, want: marks{holder: a}, wantB: "belongs"},
		{name: "a node moved by hand waits too", from: marks{b, a}, pod: a, want: marks{holder: b}, wantB: "waits for pod"},
		{name: "a rival's node is not claimed", rival: "amd/x", wantB: "n1 has the device plugin of DaemonSet amd/x"},
		{name: "a rival that comes later has its way", rival: "amd/x", from: marks{b, b}, want: marks{holder: b}, wantB: "amd/x"},
		{name: "a deselected node stops first", a: changes{deselected}, from: marks{a, a}, want: marks{holder: a}, wantRunning: 1, wantB: "given up by gpu.a"},
		{name: "waits for the pod", a: changes{deselected}, from: marks{holder: a}, pod: a, want: marks{holder: a}, wantRunning: 1, wantB: "given up"},
		{name: "and for the driver", a: changes{deselected, withModule}, from: marks{holder: a}, loaded: true, want: marks{holder: a}, wantB: "given up"},
		{name: "and passes straight on", a: changes{deselected, withModule}, from: marks{holder: a}, want: marks{holder: b}},
		{name: "a deleted config has its node until it is gone", a: changes{deleted}, from: marks{holder: a}, want: marks{holder: a}, wantB: "belongs"},
		{name: "the node of one that is gone passes on", from: marks{holder: "gpu.gone"}, want: marks{holder: a}, wantB: "belongs"},
		{name: "after its pod", from: marks{holder: "gpu.gone"}, pod: "gpu.gone", want: marks{holder: "gpu.gone"}, wantB: "given up"},
		{name: "the plugin stops before its driver goes", a: changes{toInTree}, from: marks{holder: a}, pod: a, want: marks{holder: a}, wantRunning: 1, wantB: "belongs"},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := &pass{}
			for _, name := range []string{"a", "b"} {
				c := configOf(t, name, "{useInTreeDrivers: true, selector: {pool: amd}}")
				c.daemonSet = &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{UID: types.UID(c.id)}}
				p.configs = append(p.configs, c)
			}
			for _, change := range test.a {
				change(p.configs[0])
			}
			node := nodeOf(t, "pool=amd,"+holderLabel+"="+test.from.holder)
			if test.loaded {
				node.Labels["kmm.node.kubernetes.io/gpu.a.ready"] = ""
			}
			next, err := p.step(site{Object: node, marks: test.from, rival: test.rival, plugins: func() ([]corev1.Pod, error) {
				if test.pod == "" {
					return nil, nil
				}
				return []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{
					Namespace: "gpu", Name: test.pod, Labels: map[string]string{holderLabel: test.pod},
					OwnerReferences: []metav1.OwnerReference{{UID: types.UID(test.pod), Controller: new(true)}},
				}}}, nil
			}})
			require.NoError(t, err)
			require.Equal(t, test.want, next)
			require.Equal(t, test.wantRunning, p.configs[0].running)
			said := strings.Join(append(p.configs[1].conflicts, p.configs[1].waits...), "; ")
			require.Contains(t, said, test.wantB)
			require.Equal(t, test.wantB == "", said == "", said)
		})
	}
}

func TestWhichDaemonSetsAreRivals(t *testing.T) {
	const (
		agent    = "metadata: {labels: {app.kubernetes.io/name: inlay, app.kubernetes.io/component: agent}}"
		operator = "metadata: {labels: {daemonset-name: x}}"
		sockets  = "volumes: [{hostPath: {path: /var/lib/kubelet/device-plugins/}}]"
		plugin   = "containers: [{image: docker.io/rocm/k8s-device-plugin:latest}]"
		keepsOff = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
			"{nodeSelectorTerms: [{matchExpressions: [{key: inlay.dev/device-config, operator: DoesNotExist}]}]}}}"
	)
	for _, test := range []struct {
		why, name, template string
		want                bool
	}{
		{"AMD's operator", "x-device-plugin", operator + ", spec: {nodeSelector: {pool: amd}}", true},
		{"on other nodes", "x-device-plugin", operator + ", spec: {nodeSelector: {pool: other}}", false},
		{"still loading its driver", "x-device-plugin", operator + `, spec: {nodeSelector: {pool: amd, kmm.node.kubernetes.io/gpu.x.ready: ""}}`, true},
		{"only where its driver is", "x-device-plugin", operator + `, spec: {nodeSelector: {kmm.node.kubernetes.io/gpu.x.ready: ""}}`, false},
		{"its labeller", "x-node-labeller", operator + ", spec: {" + plugin + "}", false},
		{"AMD's plugin alone", "amdgpu", "spec: {" + plugin + ", " + sockets + "}", true},
		{"another vendor's", "rdma", "spec: {containers: [{image: rdma}], " + sockets + "}", false},
		{"KMM's, for a Module to be adopted", "lab-abc", "metadata: {labels: {kmm.node.kubernetes.io/module.name: lab}}, spec: {" + plugin + ", " + sockets + "}", false},
		{"the chart's", "inlay-agent", agent + ", spec: {" + keepsOff + "}", false},
		{"an agent that would stay", "inlay-agent", agent, true},
	} {
		ds := decode[appsv1.DaemonSet](t, "{metadata: {namespace: gpu, name: "+test.name+"}, spec: {selector: {}, template: {"+test.template+"}}}")
		p := &pass{configs: []*config{configOf(t, "lab", "{}")}, daemonSets: []appsv1.DaemonSet{*ds}}
		p.rivals = p.findRivals()
		require.Equal(t, test.want, p.rivalOn(nodeOf(t, "pool=amd")) == "gpu/"+test.name, test.why)
	}
}
