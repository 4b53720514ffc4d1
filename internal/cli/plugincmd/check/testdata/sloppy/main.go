// Sloppy is a queue plugin that makes the mistake which its configuration names. Otherwise it holds each workload for an
// hour, and evicts by the number of endings that it has seen.
package main

import (
	"strconv"
	"time"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func init() { sdk.RegisterQueue(sdk.Manifest{Name: "sloppy"}, &sloppy{}) }

func main() {}

type sloppy struct {
	mistake string
	endings int64
	seen    [10_000]bool
}

func (s *sloppy) Configure(config []byte, _ *sdk.Manifest) error {
	s.mistake = string(config)
	return nil
}

func (s *sloppy) Decide(q *sdk.Queue) {
	s.endings += int64(len(q.Ended))
	now := q.Now
	switch s.mistake {
	case "clock":
		now = time.Now().Unix()
	case "divide":
		s.endings /= q.GpuMilli
	case "stale keys":
		for _, w := range q.Changed {
			q.Edit(w).Key = -float64(q.Now)
		}
	}
	for w := range q.Workloads() {
		if s.mistake == "small table" {
			s.seen[w.Id] = true
		}
		if w.Id > 1000 {
			continue
		}
		d, due := q.Edit(w), w.Arrival+sdk.Hour
		d.Held, d.VictimTier = now < due, s.endings
		if d.Held && s.mistake != "never asks" {
			q.AskAt(max(due, q.Now+sdk.Hour))
		}
	}
}

func (s *sloppy) LoadState(state []byte) {
	endings, err := strconv.ParseInt(string(state), 10, 64)
	if err != nil && s.mistake == "trusts state" {
		panic(err)
	}
	if err == nil && s.mistake != "forgets" {
		s.endings = endings
	}
}

func (s *sloppy) SaveState() []byte { return strconv.AppendInt(nil, s.endings, 10) }
