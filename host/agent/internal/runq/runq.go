// Package runq measures how long pods' threads wait for a CPU, with the eBPF program in runq.c. The compiled program
// is committed; `make generate-bpf` rebuilds it, and needs clang.
package runq

import (
	"errors"
	"fmt"
	"io"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
)

// A Tracer keeps a histogram for each control group that it has been asked about.
type Tracer struct {
	objects runqObjects
	links   []io.Closer
}

// Attach needs Linux 5.5 with BTF, and CAP_BPF and CAP_PERFMON or CAP_SYS_ADMIN. The tracer must be closed.
func Attach() (*Tracer, error) {
	// Only kernels before 5.11 charge maps to that limit, and then loading tells.
	_ = rlimit.RemoveMemlock()
	t := &Tracer{}
	if err := loadRunqObjects(&t.objects, nil); err != nil {
		return nil, fmt.Errorf("loading the eBPF program: %w", err)
	}
	for _, program := range []*ebpf.Program{t.objects.OnSwitch, t.objects.OnWakeup, t.objects.OnNewTask} {
		attached, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			t.Close()
			return nil, fmt.Errorf("attaching the eBPF program: %w", err)
		}
		t.links = append(t.links, attached)
	}
	return t, nil
}

// Close takes the program out of the kernel.
func (t *Tracer) Close() {
	for _, closer := range append(t.links, &t.objects) {
		_ = closer.Close() // These are file descriptors.
	}
}

// Read returns the waits of the threads in the groups below one of the CPU controller, since it was first read. A
// group's id is the inode number of its folder.
func (t *Tracer) Read(group uint64) (h Histogram, err error) {
	if err = t.objects.Pods.Lookup(&group, &h); errors.Is(err, ebpf.ErrKeyNotExist) {
		err = t.objects.Pods.Put(&group, &h)
	}
	return h, err
}

// Forget frees a group's histogram.
func (t *Tracer) Forget(group uint64) {
	_ = t.objects.Pods.Delete(&group) // It fails only if there is none.
}
