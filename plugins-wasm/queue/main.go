// Queue is Inlay's built-in queue plugin. It decides who runs next, by one of the policies fair, fifo and greedy.
package main

import (
	"fmt"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
	"github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go/settings"
)

var manifest = sdk.Manifest{Name: "queue", Version: "1"}

func init() { sdk.RegisterQueue(manifest, &plugin{}) }

func main() {}

type config struct {
	Policy string `json:"policy"`
	// PatienceSeconds is the least wait after which room may be kept.
	PatienceSeconds int64 `json:"patienceSeconds"`
}

type plugin struct {
	// policy is nil for greedy, which is what the host does by itself.
	policy sdk.QueuePolicy
}

func (p *plugin) Configure(json []byte, _ *sdk.Manifest) error {
	c := config{Policy: "fair", PatienceSeconds: 60}
	if err := settings.Read(json, &c); err != nil {
		return err
	}
	if c.PatienceSeconds < 0 {
		return fmt.Errorf("patienceSeconds is %d; write 0 or more", c.PatienceSeconds)
	}
	switch c.Policy {
	case "fair":
		p.policy = newFair(c)
	case "fifo":
		p.policy = newFifo()
	case "greedy":
	default:
		return fmt.Errorf("policy is %.40q; write fair, fifo or greedy", c.Policy)
	}
	return nil
}

func (p *plugin) Decide(q *sdk.Queue) {
	if p.policy != nil {
		p.policy.Decide(q)
	}
}
