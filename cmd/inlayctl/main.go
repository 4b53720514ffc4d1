// Inlayctl simulates and benchmarks GPU clusters, and makes plugins. Only compiling a plugin needs another program.
package main

import (
	"github.com/inlay-scheduler/inlay/cmd/inlayctl/command"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

func main() { cli.Main(command.New()) }
