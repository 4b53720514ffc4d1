//go:build linux

package node

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	// driverLibrary stands for the files that a CDI spec mounts for the driver.
	driverLibrary = "/run/nvidia/driver/usr/lib64/libcuda.so.580.1"
	// lookNVIDIA prints a container's device files, its driver and what NVIDIA's runtime would read.
	lookNVIDIA = `for f in /dev/nvidia[0-9]* /dev/nvidiactl; do test -c $f && cat $f && echo $f; done; cat /usr/lib64/libcuda.so.1 2>/dev/null; echo $NVIDIA_VISIBLE_DEVICES`
)

// install writes a file of the node's until the test ends.
func install(t testing.TB, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	t.Cleanup(func() { _ = os.Remove(path) })
}

// installSpec writes a CDI spec like NVIDIA's, whose devices have these cards' files.
func installSpec(t testing.TB, kind string, devices map[string][]int) {
	file := func(name string) string { return "{path: /dev/nvidia" + name + ", hostPath: /dev/null}," }
	spec := "cdiVersion: 0.5.0\nkind: " + kind + "\ndevices:\n"
	for name, cards := range devices {
		spec += fmt.Sprintf("- {name: %s, containerEdits: {deviceNodes: [%s", name, file("ctl"))
		for _, card := range cards {
			spec += file(fmt.Sprint(card))
		}
		spec += "]}}\n"
	}
	spec += "containerEdits:\n  env: [NVIDIA_VISIBLE_DEVICES=void]\n" +
		"  mounts: [{hostPath: " + driverLibrary + ", containerPath: /usr/lib64/libcuda.so.1, options: [ro, bind]}]\n"
	install(t, driverLibrary, "driver\n")
	install(t, "/run/cdi/nvidia.yaml", spec)
}

func (n *rig) agentStatus(t testing.TB) agentstatus.Status {
	status, err := agentstatus.Of(n.node(t))
	require.NoError(t, err)
	require.NotNil(t, status)
	return *status
}

// The image says NVIDIA_VISIBLE_DEVICES=all, as CUDA's do.
func TestAPodGetsExactlyItsCardsThroughCDI(t *testing.T) {
	const count = 6
	n, f := theNode(t), families[2]
	install(t, library+".v2.8.0", "")
	devices := map[string][]int{"all": {0, 1, 2, 3, 4, 5}}
	for _, kind := range []string{"management.nvidia.com/gpu", "nvidia.com/gpu"} {
		t.Run(strings.Split(kind, "/")[0], func(t *testing.T) {
			installSpec(t, kind, devices)
			agent := n.startAgent(t, "--fake-card", f.card, "--fake-count", fmt.Sprint(count), "--host-root=/")
			f.awaitCards(t, n, agent, count)
			require.Equal(t, "cdi-cri", n.agentStatus(t).NVIDIA.Strategy)
			cards := f.cards(t, n)
			for _, card := range cards {
				devices[card.ID] = []int{int(card.Index)} // For the next spec.
			}

			greedy := Pod("greedy", GPU(1, 1000, 10))
			greedy.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}}
			n.create(t, Pod("two", GPU(2, 0, -1)), Pod("mixed", GPU(1, 2000, 20), Want{}, GPU(1, 0, -1)), greedy)
			for _, pod := range n.awaitRunning(t) {
				rows := strings.Split(pod.Annotations[f.names().AllocatedKey], ";")
				for row, container := range pod.Spec.Containers {
					var want []string
					for _, card := range slices.DeleteFunc(slices.Clone(cards), func(c hami.Card) bool { return !strings.Contains(rows[row], c.ID) }) {
						want = append(want, fmt.Sprint("/dev/nvidia", card.Index))
					}
					require.Len(t, want, int(container.Resources.Limits.Name(f.names().Count, "").Value()))
					if len(want) > 0 {
						want = append(want, "/dev/nvidiactl", "driver")
					}
					require.Equal(t, append(want, "void"), strings.Fields(n.exec(t, &pod, container.Name, lookNVIDIA)), "%s/%s", pod.Name, container.Name)
				}
			}
		})
	}
}
