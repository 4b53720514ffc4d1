// Usercap limits how many cards each user holds. A label names a pod's user, and pods without it count as one user.
// Whoever may create a pod may set that label, so have an admission policy vouch for it.
//
//	{"label": "example.com/user", "cards": 4}
package main

import (
	"errors"
	"math"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
	"github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go/settings"
)

func init() { sdk.Register(sdk.Manifest{Name: "usercap", IgnoresUse: true}, newCap()) }

type userCap struct {
	Label string  `json:"label"`
	Cards float64 `json:"cards"`
	// held is in thousandths of a card.
	held map[string]int64
	// largest is the most that any pod which has been scored wanted.
	largest int64
}

func newCap() *userCap {
	return &userCap{Label: "example.com/user", Cards: 4, held: map[string]int64{}}
}

func (c *userCap) Configure(config []byte, manifest *sdk.Manifest) error {
	if err := settings.Read(config, c); err != nil {
		return err
	}
	if c.Label == "" || c.Cards < 0 {
		return errors.New("label must not be empty, nor cards negative")
	}
	manifest.PodLabels = []string{c.Label}
	return nil
}

func (c *userCap) PodPlaced(pod *sdk.PlacedPod)  { c.add(pod, pod.GpuMilli) }
func (c *userCap) PodRemoved(pod *sdk.PlacedPod) { c.add(pod, -pod.GpuMilli) }

func (c *userCap) add(pod *sdk.PlacedPod, milli int64) {
	if milli == 0 {
		return
	}
	user := pod.Pod.Label(c.Label)
	most := c.held[user] + max(milli, 0)
	if c.held[user] += milli; c.held[user] == 0 {
		delete(c.held, user)
	}
	// Near the cap the same pod and node may now get another verdict. Far from it, the host can keep its answers.
	if c.exceeds(most + c.largest) {
		sdk.Invalidate()
	}
}

func (c *userCap) exceeds(milli int64) bool { return float64(milli) > math.Round(1000*c.Cards) }

func (c *userCap) Score(pod *sdk.Pod, node *sdk.Node) sdk.Verdict {
	wanted := wants(pod, node)
	if c.largest = max(c.largest, wanted); wanted > 0 && c.exceeds(c.held[pod.Label(c.Label)]+wanted) {
		return sdk.Refuse("UserAtCardCap")
	}
	return sdk.Score(0)
}

// wants supposes that each share lands on the node's card of which it is the largest part.
func wants(pod *sdk.Pod, node *sdk.Node) (total int64) {
	for _, request := range pod.Requests {
		var share int64
		for _, card := range node.Cards {
			if card.Vendor == request.Vendor {
				share = max(share, 1000*request.MemoryOn(card)/max(card.MemoryMib, 1), 10*int64(request.CorePercent))
			}
		}
		total += int64(request.Count) * min(share, 1000)
	}
	return total
}

func main() {}
