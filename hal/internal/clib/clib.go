// Package clib calls a vendor's C library without cgo. Every function there takes words and pointers, and returns
// a status that is 0 for success.
package clib

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
)

const (
	attempts   = 3
	retryAfter = 5 * time.Millisecond
)

// A Kind says what a status means for the caller.
type Kind int

// The kinds of status.
const (
	// Failed is trouble with the card or the driver.
	Failed Kind = iota
	// Absent is a fact that this card, library or user cannot have.
	Absent
	// Busy may pass.
	Busy
)

// A Meaning explains a status.
type Meaning struct {
	Text string
	Kind Kind
}

// An Error is a status other than success, or a function that the library lacks.
type Error struct {
	Function string
	Status   uint32
	Meaning
}

func (e *Error) Error() string {
	if e.Status == 0 {
		return "it has no function " + e.Function
	}
	return strings.TrimSuffix(fmt.Sprintf("%s gave status %d, %s", e.Function, e.Status, e.Text), ", ")
}

// HasStatus reports whether a call failed with this status.
func HasStatus(err error, status uint32) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status == status
}

// IsAbsent reports whether a call failed for a reason of the kind Absent.
func IsAbsent(err error) bool { return is(err, Absent) }

func is(err error, kind Kind) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Kind == kind
}

// A Library is a loaded library. It is not safe for concurrent use, and neither are the vendors'.
type Library struct {
	handle   uintptr
	prefix   string
	statuses map[uint32]Meaning
	symbols  map[string]uintptr
	started  bool
}

// Open loads a library whose functions start with the prefix. It is never unloaded, since a call may hang in it.
func Open(path, prefix string, statuses map[uint32]Meaning) (*Library, error) {
	// The loader keeps its error per thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Vendors use one another's names, so no library may see another's symbols.
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	return &Library{handle: handle, prefix: prefix, statuses: statuses, symbols: map[string]uintptr{}}, nil
}

// Start starts the library afresh, in the way that ROCm's libraries share.
func (l *Library) Start(flags Word) error {
	l.Stop()
	err := l.Call("init", flags)
	l.started = err == nil
	return err
}

// Stop undoes Start.
func (l *Library) Stop() {
	if l.started {
		_ = l.Call("shut_down")
	}
	l.started = false
}

// An Arg is a Word or a Buffer.
type Arg interface {
	word(*runtime.Pinner) uintptr
}

// A Word is a number or a handle.
type Word uintptr

func (w Word) word(*runtime.Pinner) uintptr { return uintptr(w) }

func (b Buffer) word(pinner *runtime.Pinner) uintptr {
	pinner.Pin(&b[0])
	return uintptr(unsafe.Pointer(&b[0]))
}

// Call calls a function once.
func (l *Library) Call(name string, args ...Arg) error {
	symbol, resolved := l.symbols[name]
	if !resolved {
		symbol, _ = purego.Dlsym(l.handle, l.prefix+name)
		l.symbols[name] = symbol
	}
	if symbol == 0 {
		return &Error{Function: l.prefix + name, Meaning: Meaning{Kind: Absent}}
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	words := make([]uintptr, len(args))
	for i, arg := range args {
		words[i] = arg.word(&pinner)
	}
	result, _, _ := purego.SyscallN(symbol, words...)
	if status := uint32(result); status != 0 {
		return &Error{Function: l.prefix + name, Status: status, Meaning: l.statuses[status]}
	}
	return nil
}

// Get calls a function whose last argument is its output, and again while it is busy. The output is nil, and so
// all unknown, if it fails.
func (l *Library) Get(name string, args ...Arg) Buffer {
	out, _ := l.Try(name, args...)
	return out
}

// Try is Get with the error.
func (l *Library) Try(name string, args ...Arg) (Buffer, error) {
	return persist(func(out Buffer) error { return l.Call(name, append(args[:len(args):len(args)], out)...) })
}

func persist(call func(out Buffer) error) (Buffer, error) {
	for attempt := 1; ; attempt++ {
		// Each attempt needs a fresh buffer: some functions add to what is there.
		out := NewBuffer(0)
		err := call(out)
		if err == nil {
			return out, nil
		}
		if !is(err, Busy) || attempt == attempts {
			return nil, err
		}
		time.Sleep(retryAfter)
	}
}

// Text is like Get for a function whose last arguments are a string and its capacity.
func (l *Library) Text(name string, subject Word) string {
	const capacity = 256
	out, _ := persist(func(out Buffer) error { return l.Call(name, subject, out, Word(capacity)) })
	return out.Text(0, capacity)
}

// Fault returns the error of a query that fails time after time, or "". One that is only absent or busy is no fault.
func (l *Library) Fault(name string, args ...Arg) string {
	var err error
	for range attempts {
		if _, err = l.Try(name, args...); !is(err, Failed) {
			return ""
		}
	}
	return err.Error()
}
