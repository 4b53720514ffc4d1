// Inlay is what runs in a cluster.
package main

import (
	"github.com/inlay-scheduler/inlay/cmd/inlay/command"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

func main() { cli.Main(command.New()) }
