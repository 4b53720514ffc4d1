//go:build !linux

package sandbox

func preferHugePages([]byte) {}
