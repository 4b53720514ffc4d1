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

// year bounds every length of time, so that sums of them cannot overflow.
const year = 365 * sdk.Day

type config struct {
	Policy string `json:"policy"`
	// PatienceSeconds is the least wait after which room may be kept.
	PatienceSeconds int64 `json:"patienceSeconds"`
	// HalfLifeSeconds is the age at which past usage counts half.
	HalfLifeSeconds int64 `json:"halfLifeSeconds"`
}

type plugin struct {
	// policy is nil for greedy, which is what the host does by itself.
	policy  sdk.QueuePolicy
	shields shields
	// state is what fair learned, which outlasts a spell under another policy.
	state []byte
}

func (p *plugin) Configure(json []byte, _ *sdk.Manifest) error {
	c := config{Policy: "fair", PatienceSeconds: 60, HalfLifeSeconds: 7 * sdk.Day}
	if err := settings.Read(json, &c); err != nil {
		return err
	}
	if c.PatienceSeconds < 0 || c.PatienceSeconds > year {
		return fmt.Errorf("patienceSeconds is %d; write from 0 to %d, which is a year", c.PatienceSeconds, year)
	}
	if c.HalfLifeSeconds < sdk.Minute || c.HalfLifeSeconds > year {
		return fmt.Errorf("halfLifeSeconds is %d; write from 60 to %d, which is a year", c.HalfLifeSeconds, year)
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
	p.shields.decide(q)
	priceMoves(q)
}

func (p *plugin) LoadState(state []byte) {
	if keeper, ok := p.policy.(sdk.StateKeeper); ok {
		keeper.LoadState(state)
	} else {
		p.state = state
	}
}

func (p *plugin) SaveState() []byte {
	if keeper, ok := p.policy.(sdk.StateKeeper); ok {
		return keeper.SaveState()
	}
	return p.state
}
