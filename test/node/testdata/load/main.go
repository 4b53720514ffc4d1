// Load is what the QoS tests run in pods.
//
//	load spin FILE     keeps two threads on each CPU busy while the file exists
//	load wake TIME     sleeps 2 ms at a time, and prints the median and the 99th percentile of its lateness in µs
//	load switch TIME   passes a byte between two threads on one CPU, and prints the ns for each context switch
package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"
	"unsafe"
)

func main() {
	runtime.GOMAXPROCS(2*runtime.NumCPU() + 1)
	runtime.LockOSThread()
	duration, _ := time.ParseDuration(os.Args[2])
	switch os.Args[1] {
	case "spin":
		for range 2 * runtime.NumCPU() {
			go spin(os.Args[2])
		}
		time.Sleep(time.Hour)
	case "wake":
		wake(duration)
	case "switch":
		pingPong(duration)
	}
}

func spin(file string) {
	runtime.LockOSThread()
	for {
		if _, err := os.Stat(file); err != nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		for started := time.Now(); time.Since(started) < 10*time.Millisecond; {
		}
	}
}

func wake(duration time.Duration) {
	const nap = 2 * time.Millisecond
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, 1, 0)
	var late []time.Duration
	for started := time.Now(); time.Since(started) < duration; {
		length, before := syscall.NsecToTimespec(int64(nap)), time.Now()
		if syscall.Nanosleep(&length, nil) == nil {
			late = append(late, time.Since(before)-nap)
		}
	}
	slices.Sort(late)
	fmt.Println(late[len(late)/2].Microseconds(), late[len(late)*99/100].Microseconds())
}

func pingPong(duration time.Duration) {
	var there, back [2]int
	if syscall.Pipe(there[:]) != nil || syscall.Pipe(back[:]) != nil {
		os.Exit(1)
	}
	pin := func() {
		first := uint64(1)
		_, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_SETAFFINITY, 0, 8, uintptr(unsafe.Pointer(&first)))
	}
	pass := func(to, from int) {
		var message [1]byte
		_, _ = syscall.Write(to, message[:])
		_, _ = syscall.Read(from, message[:])
	}
	go func() {
		runtime.LockOSThread()
		pin()
		var message [1]byte
		for _, _ = syscall.Read(there[0], message[:]); ; {
			pass(back[1], there[0])
		}
	}()
	pin()
	// The best of many short runs leaves out whatever else the machine does.
	const trips = 5000
	best := time.Hour
	for started := time.Now(); time.Since(started) < duration; {
		before := time.Now()
		for range trips {
			pass(there[1], back[0])
		}
		best = min(best, time.Since(before))
	}
	fmt.Println(best.Nanoseconds() / (2 * trips))
}
