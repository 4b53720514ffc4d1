//go:build linux

package node

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// These are private to the namespaces, so every program can keep its usual paths.
const (
	nodeName, nodeIP = "real", "192.0.2.1"
	criSocket        = "/run/containerd/containerd.sock"
	scratch          = "/run/rig"

	patience = 2 * time.Minute
)

var (
	//go:embed testdata/containerd.toml
	containerdConfig []byte
	//go:embed testdata/kubelet.yaml
	kubeletConfig []byte
)

// A rig is the embedded cluster with one real node, and no agent.
type rig struct {
	Client     kubernetes.Interface
	CRI        cri.RuntimeServiceClient
	Kubeconfig string
	// CgroupRoot is the kubelet's, below the top of each hierarchy.
	CgroupRoot string

	kubelet *daemon
}

var shared struct {
	*rig
	tried bool
}

// theNode returns the rig that all tests share, one at a time.
func theNode(t testing.TB) *rig {
	t.Helper()
	if os.Getenv(cgroupVariable) == "" {
		t.Skip("run `make test-node` as root")
	}
	t.Cleanup(func() {
		if t.Failed() {
			showLogs(t)
		}
	})
	if !shared.tried {
		shared.tried = true
		shared.rig = startRig(t)
	}
	require.NotNil(t, shared.rig, "the node did not start in an earlier test")
	return shared.rig
}

func startRig(t testing.TB) *rig {
	n := &rig{Kubeconfig: scratch + "/kubeconfig", CgroupRoot: os.Getenv(cgroupVariable)}
	require.NoError(t, os.Mkdir(scratch, 0o700))
	sim := start(t, binary("inlayctl"), "sim", "--profile", "empty", "--write-kubeconfig", n.Kubeconfig)
	containerd := start(t, "containerd", "--config", write(t, "containerd.toml", containerdConfig))
	containerd.awaitFile(t, criSocket)
	importImage(t)
	connection, err := grpc.NewClient("unix://"+criSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	n.CRI = cri.NewRuntimeServiceClient(connection)

	sim.awaitFile(t, n.Kubeconfig)
	config, err := clientcmd.BuildConfigFromFlags("", n.Kubeconfig)
	require.NoError(t, err)
	config.QPS = -1
	n.Client, err = kubernetes.NewForConfig(config)
	require.NoError(t, err)

	n.kubelet = start(t, "kubelet", "--config", write(t, "kubelet.yaml", kubeletConfig), "--kubeconfig", n.Kubeconfig,
		"--hostname-override", nodeName, "--node-ip", nodeIP, "--cgroup-root", n.CgroupRoot)
	n.kubelet.await(t, "the node registers", func() bool {
		_, err := n.Client.CoreV1().Nodes().Get(t.Context(), nodeName, metav1.GetOptions{})
		return err == nil
	})
	return n
}

func (n *rig) node(t testing.TB) *corev1.Node {
	t.Helper()
	node, err := n.Client.CoreV1().Nodes().Get(context.WithoutCancel(t.Context()), nodeName, metav1.GetOptions{}) // Clean-ups call this too.
	require.NoError(t, err)
	return node
}

// startAgent runs an agent with fake cards until the test ends. Its state is in /var/lib/inlay.
func (n *rig) startAgent(t testing.TB, flags ...string) *daemon {
	t.Helper()
	agent := start(t, binary("inlay"), append([]string{"agent", "--backend", "fake", "--kubeconfig", n.Kubeconfig, "--node-name", nodeName, "--metrics-insecure"}, flags...)...)
	t.Cleanup(func() { agent.kill(); n.awaitNoCards(t) })
	return agent
}

// awaitNoCards waits for the kubelet to report that the agent has gone.
func (n *rig) awaitNoCards(t testing.TB) {
	t.Helper()
	n.kubelet.await(t, "the kubelet misses the agent", func() bool {
		node := n.node(t)
		return !slices.ContainsFunc(hami.DefaultVendors(), func(v *hami.Vendor) bool { return v.Allocatable(node) > 0 })
	})
}

func binary(name string) string { return filepath.Join(os.Getenv("INLAY_BIN"), name) }

// write replaces a scratch file at once, and returns its path.
func write(t testing.TB, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(scratch, name)
	require.NoError(t, os.WriteFile(path+".new", content, 0o600))
	require.NoError(t, os.Rename(path+".new", path))
	return path
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(100 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "never happened: %s", what)
	}
}

// A daemon is a process that logs to /var/log.
type daemon struct {
	*exec.Cmd
	ended chan struct{}
}

func start(t testing.TB, program string, args ...string) *daemon {
	t.Helper()
	d := &daemon{Cmd: exec.Command(program, args...)}
	d.restart(t)
	return d
}

func (d *daemon) restart(t testing.TB) {
	t.Helper()
	log, err := os.OpenFile("/var/log/"+filepath.Base(d.Path)+".log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	defer log.Close()
	command, ended := exec.Command(d.Path, d.Args[1:]...), make(chan struct{})
	command.Stdout, command.Stderr, command.Env = log, log, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + scratch, "TMPDIR=" + scratch}
	require.NoError(t, command.Start())
	d.Cmd, d.ended = command, ended
	go func() { _ = command.Wait(); close(ended) }()
}

// kill gives the process no chance to tidy up.
func (d *daemon) kill() {
	_ = d.Process.Kill()
	<-d.ended
}

// await is like eventually, but gives up once the process has ended.
func (d *daemon) await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	eventually(t, what, func() bool {
		select {
		case <-d.ended:
			t.Fatalf("%s ended (%v) before: %s", d.Path, d.ProcessState, what)
		default:
		}
		return condition()
	})
}

func (d *daemon) awaitFile(t testing.TB, path string) {
	t.Helper()
	d.await(t, path+" appears", func() bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

// showLogs prints the end of each log, or copies them whole to $INLAY_TEST_NODE_LOGS.
func showLogs(t testing.TB) {
	const lines = 30
	paths, _ := filepath.Glob("/var/log/*.log")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if dir := os.Getenv("INLAY_TEST_NODE_LOGS"); dir != "" {
			require.NoError(t, cmp.Or(err, os.WriteFile(filepath.Join(dir, filepath.Base(path)), text, 0o600)))
			continue
		}
		all := strings.Split(string(bytes.TrimSpace(text)), "\n")
		t.Logf("%s ends with:\n%s", path, strings.Join(all[max(0, len(all)-lines):], "\n"))
	}
}
