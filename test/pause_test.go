package test

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// child returns the id of the simulation's own child that runs a command.
func (s *sim) child(name string) int {
	output, err := exec.CommandContext(s.t.Context(), "ps", "-A", "-ww", "-o", "pid=,ppid=,args=").Output()
	if err != nil {
		Lacks(s.t, "ps")
	}
	for line := range strings.Lines(string(output)) {
		if fields := strings.Fields(line); fields[1] == strconv.Itoa(s.Process.Pid) && strings.Contains(line, "inlayctl "+name+" ") {
			pid, err := strconv.Atoi(fields[0])
			require.NoError(s.t, err)
			return pid
		}
	}
	require.FailNow(s.t, "the simulation has no "+name)
	return 0
}

func TestASimulationOutlastsAPause(t *testing.T) {
	t.Parallel()
	s := startSim(t, "--profile", write(t, "p.yaml", "handOver: hami\nnodes: {card: T4}"))
	plane, rest := s.child("control-plane"), []int{s.child("scheduler"), s.child("manager"), s.Process.Pid}
	signal := func(signal syscall.Signal, pids ...int) {
		for _, pid := range pids {
			require.NoError(t, syscall.Kill(pid, signal))
		}
	}
	// The API server stops first, so that the pause is sure to catch a renewal of the scheduler's lease.
	signal(syscall.SIGSTOP, plane)
	time.Sleep(3 * time.Second)
	signal(syscall.SIGSTOP, rest...)
	time.Sleep(16 * time.Second)
	signal(syscall.SIGCONT, append(rest, plane)...)

	for _, name := range []string{"at-once", "later"} {
		_, err := s.CoreV1().Pods(metav1.NamespaceDefault).Create(t.Context(), Pod(name, GPU(1, 1000, 10)), metav1.CreateOptions{})
		require.NoError(t, err)
		s.eventually("the pod runs", func() bool {
			pod, err := s.CoreV1().Pods(metav1.NamespaceDefault).Get(t.Context(), name, metav1.GetOptions{})
			require.NoError(t, err)
			return running(*pod)
		})
	}
	require.FileExists(t, s.kubeconfig)
}
