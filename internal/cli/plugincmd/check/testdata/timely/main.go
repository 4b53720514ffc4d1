// Timely is a score plugin that uses the clock in the way that its configuration names.
package main

import (
	"runtime"
	"time"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func init() { sdk.Register(sdk.Manifest{Name: "timely"}, &timely{started: time.Now()}) }

func main() {}

type timely struct {
	does          string
	started, seen time.Time
	litter        []byte
}

func (t *timely) Configure(config []byte, _ *sdk.Manifest) error {
	t.does = string(config)
	return nil
}

func (t *timely) Score(_ *sdk.Pod, node *sdk.Node) sdk.Verdict {
	switch {
	case t.does == "collect" && node.Slot == 0:
		runtime.GC()
	case t.does == "collect":
		t.litter = make([]byte, 64<<10)
	case t.does == "read":
		t.seen = time.Now()
	case t.does == "uptime" && time.Since(t.started) < time.Hour, t.does == "age" && time.Since(time.Unix(1_800_000_000, 0)) < 10*time.Minute:
		return sdk.Refuse("TooYoung")
	}
	return sdk.Score(1)
}
