// Package builtin holds the compiled built-in plugins. They are committed, so that "go install" works, and
// rebuilt by "make plugins".
package builtin

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"io"
)

//go:embed device.wasm.gz
var device []byte

//go:embed quota.wasm.gz
var quota []byte

//go:embed qos.wasm.gz
var qos []byte

//go:embed queue.wasm.gz
var queue []byte

// Device returns the module built from plugins-wasm/device.
func Device() ([]byte, error) { return unpack(device) }

// Quota returns the module built from plugins-wasm/quota.
func Quota() ([]byte, error) { return unpack(quota) }

// Qos returns the module built from plugins-wasm/qos.
func Qos() ([]byte, error) { return unpack(qos) }

// Queue returns the module built from plugins-wasm/queue.
func Queue() ([]byte, error) { return unpack(queue) }

func unpack(packed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
