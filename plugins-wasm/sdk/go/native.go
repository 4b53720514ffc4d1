//go:build !wasip1

package sdk

import "log"

func hostLog(line string) { log.Print(line) }
