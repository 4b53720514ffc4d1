package process

import (
	"bytes"
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"sync"
	"syscall"
	"time"
)

// A Reading is a process's state at one moment.
type Reading struct {
	// CPU is all that it has used so far.
	CPU time.Duration
	// Heap is what the last collection found alive. Resident is 0 where the system does not tell.
	HeapBytes, ResidentBytes int64
	Goroutines               int
}

// Profiles are in pprof's format.
type Profiles struct{ CPU, Heap []byte }

// A Subject is a process that can be looked into: a Child, or this one.
type Subject interface {
	// Read collects the garbage first if asked to.
	Read(collect bool) (Reading, error)
	StartProfiles() error
	StopProfiles() (Profiles, error)
}

// A probe answers for the process that it is in. Its methods have the form that net/rpc wants.
type probe struct{ cpu bytes.Buffer }

func (*probe) Read(collect bool, reading *Reading) error {
	if collect {
		runtime.GC()
	}
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	*reading = Reading{
		CPU:       time.Duration(usage.Utime.Nano() + usage.Stime.Nano()),
		HeapBytes: int64(live[0].Value.Uint64()), ResidentBytes: resident(), Goroutines: runtime.NumGoroutine(),
	}
	return err
}

func (p *probe) Profile(start bool, profiles *Profiles) error {
	if start {
		return pprof.StartCPUProfile(&p.cpu)
	}
	pprof.StopCPUProfile()
	runtime.GC() // The heap profile is as of the last collection.
	var heap bytes.Buffer
	err := pprof.WriteHeapProfile(&heap)
	*profiles = Profiles{CPU: p.cpu.Bytes(), Heap: heap.Bytes()}
	return err
}

func resident() int64 {
	var size, pages int64
	text, _ := os.ReadFile("/proc/self/statm") // Only Linux has it.
	_, _ = fmt.Sscan(string(text), &size, &pages)
	return pages * int64(os.Getpagesize())
}

// newLifeline returns the two ends of a socket, over which a parent calls its child's probe.
func newLifeline() (parent *rpc.Client, child *os.File, err error) {
	// Another child must not inherit an end, or the line would outlive this process.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return rpc.NewClient(os.NewFile(uintptr(ends[0]), "lifeline")), os.NewFile(uintptr(ends[1]), "lifeline"), nil
}

// serveParent returns once the parent is gone.
func serveParent() {
	server := rpc.NewServer()
	_ = server.RegisterName("probe", &probe{}) // Its methods have the right form.
	server.ServeConn(os.Stdin)
}

// Read implements Subject.
func (c *Child) Read(collect bool) (reading Reading, err error) {
	err = c.explain(c.lifeline.Call("probe.Read", collect, &reading))
	return reading, err
}

// StartProfiles implements Subject.
func (c *Child) StartProfiles() error {
	return c.explain(c.lifeline.Call("probe.Profile", true, &Profiles{}))
}

// StopProfiles implements Subject.
func (c *Child) StopProfiles() (profiles Profiles, err error) {
	err = c.explain(c.lifeline.Call("probe.Profile", false, &profiles))
	return profiles, err
}

// explain gives a child's last words in place of the error of its broken line.
func (c *Child) explain(err error) error {
	if err == nil || errors.As(err, new(rpc.ServerError)) {
		return err
	}
	<-c.done
	return c.failure()
}

// Self is this process from some moment on.
type Self struct {
	probe   probe
	first   Reading
	peak    int64
	stop    chan struct{}
	sampler sync.WaitGroup
}

// Here starts to follow this process, until Stop.
func Here() *Self {
	s := &Self{stop: make(chan struct{})}
	s.first, _ = s.Read(false) // Getrusage fails only for a wrong argument.
	s.sampler.Go(func() {
		for ticks := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-ticks:
				s.peak = max(s.peak, resident())
			case <-s.stop:
				return
			}
		}
	})
	return s
}

// Stop returns the CPU used since Here, and the most that the process has grown by.
func (s *Self) Stop() Usage {
	close(s.stop)
	s.sampler.Wait()
	last, _ := s.Read(false)
	return Usage{CPU: last.CPU - s.first.CPU, PeakMiB: int(max(0, max(s.peak, last.ResidentBytes)-s.first.ResidentBytes) >> 20)}
}

// Read implements Subject.
func (s *Self) Read(collect bool) (reading Reading, err error) {
	err = s.probe.Read(collect, &reading)
	return reading, err
}

// StartProfiles implements Subject.
func (s *Self) StartProfiles() error { return s.probe.Profile(true, nil) }

// StopProfiles implements Subject.
func (s *Self) StopProfiles() (profiles Profiles, err error) {
	err = s.probe.Profile(false, &profiles)
	return profiles, err
}
