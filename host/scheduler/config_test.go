package scheduler

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestDefaultsThatDifferFromUpstreamApplyOnlyWhereTheFileIsSilent(t *testing.T) {
	options := &Options{Name: "inlay", Aliases: []string{"hami-scheduler", "inlay"}}
	for _, path := range []string{"", configFile(t, "parallelism: 4")} {
		cfg, err := loadConfig(klog.Background(), path, options)
		require.NoError(t, err)
		require.Len(t, cfg.Profiles, 2)
		require.Equal(t, []string{"inlay", "hami-scheduler", "inlay"}, []string{cfg.Profiles[0].SchedulerName, cfg.Profiles[1].SchedulerName, cfg.LeaderElection.ResourceName})
		require.Negative(t, cfg.ClientConnection.QPS)
	}
	cfg, err := loadConfig(klog.Background(), configFile(t, `
profiles: [{schedulerName: default-scheduler}]
leaderElection: {resourceName: kube-scheduler}
clientConnection: {qps: 50}`), options)
	require.NoError(t, err)
	require.Equal(t, []string{"default-scheduler", "kube-scheduler"}, []string{cfg.Profiles[0].SchedulerName, cfg.LeaderElection.ResourceName})
	require.InDelta(t, 50, cfg.ClientConnection.QPS, 0)
}

func TestNoConfigurationCanBindAroundTheLedger(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1))
	r.configYAML = `
profiles:
  - plugins:
      multiPoint: {enabled: [{name: Inlay, weight: 3}]}
      reserve: {disabled: [{name: Inlay}]}
      bind: {disabled: [{name: "*"}], enabled: [{name: DefaultBinder}]}
    pluginConfig: [{name: NodeResourcesFit, args: {ignoredResources: [example.com/own]}}]`
	r.start()
	require.Contains(t, r.placed(Pod("p", GPU(1, 100, 10).With("example.com/own", "1"))).Annotations[nvidiaKey], ",NVIDIA,100,10:;")
}

func TestBadOptions(t *testing.T) {
	for want, options := range map[string]Options{
		`the built-in device plugin: policy is "fdg"; write pack,`: {Policy: "fdg"},
		"which is not a JSON object":                               {PolicyConfig: "[]"},
		"config.yaml: the file is not WebAssembly":                 {Plugins: []string{file(t, "text")}},
		"--node-label-selector: ":                                  {NodeSelector: "a b c"},
		`vendor DCU has the resource name "cards"`:                 {DCUName: "cards"},
	} {
		options.CacheDir = newRig(t).options.CacheDir
		_, err := prepare(t.Context(), options, "", false)
		require.ErrorContains(t, err, want)
	}
	_, err := prepare(t.Context(), Options{}, configFile(t, "extenders: [{urlPrefix: 'https://127.0.0.1', bindVerb: bind}]"), false)
	require.ErrorContains(t, err, "an extender has a bindVerb")
	_, err = prepare(t.Context(), Options{}, file(t, "profiles: []"), false)
	require.ErrorContains(t, err, "config.yaml: it must start with apiVersion: kubescheduler.config.k8s.io/v1 and kind:")
}

func TestAnArgumentThatWouldBeMisreadIsRefused(t *testing.T) {
	for args, want := range map[string]string{
		"{plugins: [{path: a, path: b}]}": `key "path" already set`,
		"{plugins: [{path: a, Path: b}]}": `plugins[0].path is given twice, as "Path" and "path"`,
		"{plugins: [{config: {n: 1}}]}":   "YAML does not keep the key n",
		"{plugins: [{weight: 010}]}":      "YAML takes 010 for octal",
	} {
		_, err := prepare(t.Context(), Options{}, configFile(t, "profiles: [{pluginConfig: [{name: Inlay, args: "+args+"}]}]"), false)
		require.ErrorContains(t, err, want)
	}
}

func TestAClusterWithoutDRAIsScheduled(t *testing.T) {
	r := newRig(t, Node("n", "T4", 1))
	r.client.PrependReactor("list", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetResource().Group == "resource.k8s.io", nil, errors.New("not served")
	})
	r.start().placed(Pod("p", GPU(1, 0, -1)))
}

func TestTheNodeSelectorLeavesOtherNodesCardsAlone(t *testing.T) {
	r := newRig(t, Node("a", "T4", 1), Node("b", "T4", 1))
	r.options.NodeSelector = corev1.LabelHostname + "=b"
	require.Equal(t, "b", r.start().placed(Pod("first", GPU(1, 0, -1))).Spec.NodeName)
	r.refused(Pod("second", GPU(1, 0, -1)), "1 NodeInsufficientDevice")
}

type lockStub struct {
	resourcelock.Interface
	err error
}

func (*lockStub) Identity() string { return "me" }

func (l *lockStub) Update(context.Context, resourcelock.LeaderElectionRecord) error { return l.err }

func TestALeaseIsTrustedOnlyWhileItIsFresh(t *testing.T) {
	now, stub := time.Unix(0, 0), &lockStub{}
	held := &lease{Interface: stub, valid: 10 * time.Second, now: func() time.Time { return now }}
	mine := resourcelock.LeaderElectionRecord{HolderIdentity: "me"}
	require.Error(t, held.check())
	require.NoError(t, held.Update(t.Context(), mine))

	now, stub.err = now.Add(9*time.Second), errors.New("conflict")
	require.Error(t, held.Update(t.Context(), mine))
	require.NoError(t, held.check())
	now = now.Add(2 * time.Second)
	require.Error(t, held.check())

	stub.err = nil
	require.NoError(t, held.Update(t.Context(), mine))
	require.NoError(t, held.check())
	require.NoError(t, held.Update(t.Context(), resourcelock.LeaderElectionRecord{}))
	require.Error(t, held.check(), "it has been released")
}
