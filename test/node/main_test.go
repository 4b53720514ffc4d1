//go:build linux

// Package node runs Inlay on a real kubelet and containerd. It needs root and the programs that .ci/node-tools
// fetches, so it runs only with `make test-node`.
//
// The test binary runs itself again in new mount, network and PID namespaces. All that it starts there ends with it.
package node

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	enabledVariable = "INLAY_TEST_NODE"
	// cgroupVariable is set only inside the namespaces.
	cgroupVariable = "INLAY_TEST_NODE_CGROUP"
)

// kernelSettings are those that a kubelet writes, and no namespace confines.
var kernelSettings = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

func TestMain(m *testing.M) {
	flag.Parse()
	var err error
	switch {
	case os.Getenv(cgroupVariable) != "":
		if err = isolate(); err == nil {
			m.Run()
		}
	case os.Getenv(enabledVariable) != "":
		err = runInNamespaces()
	default:
		m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInNamespaces() (err error) {
	if os.Geteuid() != 0 || os.Getenv("INLAY_BIN") == "" {
		return errors.New("these tests need root, and the binaries in $INLAY_BIN; run `make test-node` as root")
	}
	for _, program := range []string{"unshare", "kubelet", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w; on Debian, run PATH=$(.ci/node-tools):$PATH make test-node", err)
		}
	}
	before, cgroup := readKernelSettings(), fmt.Sprint("/inlay-test-", os.Getpid())
	defer func() {
		for _, hierarchy := range hierarchies() {
			err = errors.Join(err, removeCgroup(hierarchy+cgroup))
		}
		if after := readKernelSettings(); !slices.Equal(before, after) {
			err = errors.Join(err, fmt.Errorf("the kernel's settings %q were %q, and are now %q", kernelSettings, before, after))
		}
	}()
	for _, hierarchy := range hierarchies() {
		if err := os.Mkdir(hierarchy+cgroup, 0o755); err != nil {
			return err
		}
	}
	// The shell is there to reap orphans, as the first process of a namespace must.
	inner := exec.Command("unshare", append([]string{"--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", `"$@"; exit $?`, "sh"}, os.Args...)...)
	inner.Env, inner.Stdout, inner.Stderr = append(os.Environ(), cgroupVariable+"="+cgroup), os.Stdout, os.Stderr
	inner.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	if err := inner.Start(); err != nil {
		return err
	}
	go func() { <-signals; _ = inner.Process.Kill() }()
	return inner.Wait()
}

func readKernelSettings() (values []string) {
	for _, name := range kernelSettings {
		value, _ := os.ReadFile("/proc/sys/" + name) // One that this kernel lacks cannot change.
		values = append(values, string(value))
	}
	return values
}

// hierarchies lists where control groups are mounted: one place with version 2, and many with version 1.
func hierarchies() (paths []string) {
	mounts, _ := os.ReadFile("/proc/self/mounts") // Without any, the kubelet says what is missing.
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); strings.HasPrefix(fields[2], "cgroup") && strings.HasPrefix(fields[1], "/sys/fs/cgroup") {
			paths = append(paths, fields[1])
		}
	}
	return paths
}

// removeCgroup waits for the processes, which are still dying when their namespace's first has been killed.
func removeCgroup(path string) error {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(path, entry.Name())))
		}
	}
	for deadline := time.Now().Add(30 * time.Second); err == nil; time.Sleep(50 * time.Millisecond) {
		if err := os.Remove(path); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
	return err
}

// isolate hides what a kubelet and containerd would change on the machine.
func isolate() error {
	if os.Getppid() != 1 {
		return fmt.Errorf("$%s is set, but this is not a new namespace; unset it", cgroupVariable)
	}
	for _, dir := range []string{"/run", "/var/lib", "/var/log"} {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
			return fmt.Errorf("mounting %s: %w", dir, err)
		}
	}
	for i, value := range readKernelSettings() {
		scratch := "/run/" + filepath.Base(kernelSettings[i])
		if value == "" {
			continue
		}
		if err := os.WriteFile(scratch, []byte(value), 0o644); err != nil {
			return err
		}
		if err := syscall.Mount(scratch, "/proc/sys/"+kernelSettings[i], "", syscall.MS_BIND, ""); err != nil {
			return fmt.Errorf("covering %s: %w", kernelSettings[i], err)
		}
	}
	// A node's address must not be a loopback one.
	for _, command := range []string{"ip link set lo up", "ip address add " + nodeIP + "/32 dev lo"} {
		if output, err := exec.Command("busybox", strings.Fields(command)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", command, err, output)
		}
	}
	return nil
}
