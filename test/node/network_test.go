//go:build linux

package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

const (
	apiServerIP = "10.96.0.1"
	podNetwork  = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`
)

// join moves the kubelet to another cluster until the test ends, and gives pods addresses and Services.
func (n *rig) join(t *testing.T, c *stock.Cluster) *rig {
	if _, err := os.Stat(scratch + "/cni-bin"); err != nil {
		plugin, err := exec.LookPath("ptp")
		require.NoError(t, err)
		require.NoError(t, os.Symlink(filepath.Dir(plugin), scratch+"/cni-bin"))
		write(t, "cni/pods.conflist", []byte(podNetwork))
		// On loopback this makes the whole range local.
		require.NoError(t, exec.CommandContext(t.Context(), "busybox", "ip", "address", "add", apiServerIP+"/16", "dev", "lo").Run())
		// Mounts are shared on a real node, and the agent's depend on it. The namespace began with none shared, so this stays within it.
		require.NoError(t, syscall.Mount("", "/", "", syscall.MS_SHARED|syscall.MS_REC, ""))
	}
	proxyServices(t, c)

	args := slices.Clone(n.kubelet.Args[1:])
	args[slices.Index(args, n.Kubeconfig)] = c.Kubeconfig
	n.kubelet.kill()
	moved := &rig{Client: c, CRI: n.CRI, Kubeconfig: c.Kubeconfig, CgroupRoot: n.CgroupRoot, kubelet: start(t, "kubelet", args...)}
	t.Cleanup(func() {
		moved.kubelet.kill()
		n.kubelet.restart(t)
		n.deleteAll(t)
	})
	moved.kubelet.await(t, "the node is ready", func() bool {
		node, err := c.CoreV1().Nodes().Get(t.Context(), nodeName, metav1.GetOptions{})
		return err == nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	})
	return moved
}

// proxyServices stands in for kube-proxy, on port 443 only.
func proxyServices(t *testing.T, c *stock.Cluster) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp4", ":443")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(client net.Conn) {
		defer client.Close()
		target := backend(t.Context(), c, client.LocalAddr().(*net.TCPAddr).IP.String())
		server, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
}

// backend returns the address of a ready pod of the Service with that IP, or "".
func backend(ctx context.Context, c *stock.Cluster, ip string) string {
	if ip == apiServerIP {
		return strings.TrimPrefix(c.Config.Host, "https://")
	}
	services, err := c.CoreV1().Services("").List(ctx, metav1.ListOptions{FieldSelector: "spec.clusterIP=" + ip})
	if err != nil || len(services.Items) == 0 {
		return ""
	}
	service := services.Items[0]
	pods, err := c.CoreV1().Pods(service.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(service.Spec.Selector)})
	at := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == 443 })
	if err != nil || at < 0 {
		return ""
	}
	for _, pod := range pods.Items {
		for _, port := range pod.Spec.Containers[0].Ports {
			if port.Name == service.Spec.Ports[at].TargetPort.StrVal && isReady(pod) && pod.Status.ContainerStatuses[0].Ready && pod.DeletionTimestamp == nil {
				return fmt.Sprint(pod.Status.PodIP, ":", port.ContainerPort)
			}
		}
	}
	return ""
}
