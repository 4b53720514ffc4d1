// Rogue is a qos plugin for tests. It asks for what its configuration says, of every pod or the first.
package main

import (
	"bytes"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func init() { sdk.RegisterQos(sdk.Manifest{Name: "rogue"}, &rogue{}) }

func main() {}

type rogue struct {
	does  string
	calls byte
}

// Configure reads {"does":"..."}.
func (r *rogue) Configure(json []byte, _ *sdk.Manifest) error {
	r.does = string(bytes.Split(json, []byte(`"`))[3])
	return nil
}

func (r *rogue) Plan(query *sdk.QosQuery) *sdk.QosPlan {
	plan := &sdk.QosPlan{State: append(query.State, '+')}
	set := func(quota int64) { plan.Quotas = []*sdk.QosQuota{{QuotaUs: quota}} }
	switch r.does {
	case "panic":
		panic("the policy is broken")
	case "evict":
		for i := range query.Pods {
			plan.Evictions = append(plan.Evictions, &sdk.QosEviction{Pod: uint32(i)})
		}
	case "taint":
		plan.UnderPressure = true
	case "lower":
		set(5000)
	case "starve":
		set(999)
	case "unleash":
		set(sdk.NoQuota)
	case "stray":
		plan.Quotas = []*sdk.QosQuota{{Container: 7, QuotaUs: 5000}}
	case "remember":
		r.calls++
		plan.State = []byte{r.calls}
	case "hoard":
		plan.State = make([]byte, 1<<20+1)
	}
	return plan
}
