package compare

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
)

// BenchmarkSwaps swaps the device plugin 100 times during a run of scale-5k, and compares the memory in use at the
// end with that of a run without swaps. Bindings are sent one at a time and paced, so that the run outlasts the swaps.
func BenchmarkSwaps(b *testing.B) {
	w, err := workload.LoadProfile("scale-5k")
	require.NoError(b, err)
	for b.Loop() {
		calm, swapped := runWithSwaps(b, w, 0), runWithSwaps(b, w, 100)
		b.ReportMetric(float64(calm.gap.Milliseconds()), "calm-gap-ms")
		b.ReportMetric(float64(swapped.gap.Milliseconds()), "gap-ms")
		b.ReportMetric(swapped.heap/calm.heap, "heap-ratio")
		b.ReportMetric(swapped.resident/calm.resident, "resident-ratio")
		b.ReportMetric(float64(swapped.goroutines-calm.goroutines), "more-goroutines")
	}
}

type swapRun struct {
	gap            time.Duration
	heap, resident float64
	goroutines     int
}

// variant returns the same policy under another digest. Every tenth has other contents too, and is compiled afresh.
func variant(wasm []byte, n int) []byte {
	wasm = bytes.Replace(wasm, []byte("fatal error: "), fmt.Appendf(nil, "fatal error%02d", n/10), 1)
	return append(wasm, 0, 3, 1, 'n', byte(n))
}

func runWithSwaps(b *testing.B, w *workload.Workload, swaps int) (run swapRun) {
	var done atomic.Int64
	swapped := make(chan struct{}, swaps)
	ctx, cancel := context.WithCancel(klog.NewContext(b.Context(), funcr.New(func(_, line string) {
		if strings.Contains(line, "Swapped a plugin") {
			done.Add(1)
			swapped <- struct{}{}
		}
	}, funcr.Options{})))
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	client, path := memapi.New(), filepath.Join(b.TempDir(), "device.wasm")
	var bound int
	var last time.Time
	started := make(chan struct{})
	client.AroundBind = func(_ *corev1.Binding, apply func() error) error {
		if bound++; bound == 1 {
			close(started)
		} else {
			run.gap = max(run.gap, time.Since(last))
		}
		if ahead := bound*(swaps+swaps/10)/len(w.Pods) - int(done.Load()); swaps > 0 && int(done.Load()) < swaps {
			time.Sleep(time.Duration(1+20*max(0, ahead)) * time.Millisecond)
		}
		last = time.Now()
		return apply()
	}
	nodes, err := w.CreateNodes(ctx, client, func() {})
	require.NoError(b, err)
	require.NoError(b, w.CreatePods(ctx, client, scheduler.DefaultName, func() {}))
	feed, err := OpenFeed(ctx, client)
	require.NoError(b, err)
	wasm, err := builtin.Device()
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(path, variant(wasm, 0), 0o600))
	options := scheduler.Options{Plugins: []string{path}, CacheDir: b.TempDir(), CustomResources: client.Dynamic(), MaxWrites: 1, NoEvents: true}
	running.Go(func() {
		if err := scheduler.Run(ctx, client, options); err != nil {
			b.Error(err)
		}
	})
	running.Go(func() {
		next := started
		for n := 1; n <= swaps; n, next = n+1, swapped {
			select {
			case <-ctx.Done():
				return
			case <-next:
			}
			if err := os.WriteFile(path, variant(wasm, n), 0o600); err != nil {
				b.Error(err)
			}
		}
	})
	seen, err := observe(ctx, feed, w, nil, func() {})
	require.NoError(b, err)
	require.Equal(b, len(w.Pods), seen.bound())
	require.EqualValues(b, swaps, done.Load(), "the swaps that were over before the last Binding")
	auditor := audit.New(nodes, true)
	for _, change := range seen.changes {
		auditor.Observe(change.Pod, change.Deleted)
	}
	require.Empty(b, auditor.Violations)

	// Compiled code is unmapped by finalizers, which takes a second collection.
	runtime.GC()
	time.Sleep(time.Second)
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	self, err := procfs.Self()
	require.NoError(b, err)
	status, err := self.NewStatus()
	require.NoError(b, err)
	run.heap, run.resident, run.goroutines = float64(stats.HeapAlloc), float64(status.VmRSS), runtime.NumGoroutine()
	b.Logf("%d swaps: longest gap %v, heap %d MiB, resident %d MiB", swaps, run.gap, stats.HeapAlloc>>20, status.VmRSS>>20)
	return run
}
