//go:build !linux

package agent

func shedStartUpPages() {}
