package main

import (
	"cmp"
	"fmt"
	"strings"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
	"github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go/settings"
)

type config struct {
	Policy string `json:"policy"`
	// NodePolicy and CardPolicy are HAMi's cluster-wide defaults; each overrides its half of Policy.
	NodePolicy string `json:"nodePolicy"`
	CardPolicy string `json:"cardPolicy"`
	// Mix gives the workload in advance, as FGD's paper assumes. Without it the mix is learnt.
	Mix []configShape `json:"mix"`
}

type configShape struct {
	Pods          uint32   `json:"pods"`
	CPUMilli      int64    `json:"cpuMilli"`
	MemoryMiB     int64    `json:"memoryMiB"`
	Vendor        string   `json:"vendor"`
	Cards         int32    `json:"cards"`
	CardMemoryMiB int64    `json:"cardMemoryMiB"`
	CardCores     int32    `json:"cardCores"`
	Models        []string `json:"models"`
}

func (p *plugin) Configure(text []byte, manifest *sdk.Manifest) error {
	var c config
	if err := settings.Read(text, &c); err != nil {
		return err
	}
	switch c.Policy {
	case "", "pack":
		p.policy = pack{}
	case "fgd":
		p.policy = fgd{}
	case "bestfit":
		p.policy = bestFit{}
	case "random":
		p.policy = random{}
		manifest.Uncacheable = true
	case binpack, spread:
		p.policy = bestFit{}
		c.NodePolicy, c.CardPolicy = cmp.Or(c.NodePolicy, c.Policy), cmp.Or(c.CardPolicy, c.Policy)
	default:
		return fmt.Errorf("policy is %.40q; write pack, fgd, bestfit, binpack, spread or random", c.Policy)
	}
	p.defaults = hamiPolicy{weights: weights{1, 1, 1}}
	if err := p.defaults.setNode("the node policy", c.NodePolicy); err != nil {
		return err
	}
	if err := p.defaults.setCard("the card policy", c.CardPolicy); err != nil {
		return err
	}

	measure, usesMix := p.policy.(measure)
	p.fixedMix = !usesMix || len(c.Mix) > 0
	manifest.Mix = !p.fixedMix
	if usesMix {
		shapes := make([]*sdk.Shape, len(c.Mix))
		for i, shape := range c.Mix {
			if min(shape.CPUMilli, shape.MemoryMiB, shape.CardMemoryMiB, int64(shape.Cards), int64(shape.CardCores)) < 0 {
				return fmt.Errorf("entry %d of the mix has a negative amount", i+1)
			}
			shapes[i] = shape.shape()
		}
		p.mix = newMix(measure.typical(shapes))
	}
	return nil
}

func (c configShape) shape() *sdk.Shape {
	pod := &sdk.Pod{CpuMilli: c.CPUMilli, MemoryBytes: c.MemoryMiB << 20}
	if c.Cards > 0 {
		request := &sdk.Request{Vendor: c.Vendor, Count: c.Cards, MemoryMib: c.CardMemoryMiB, CorePercent: c.CardCores}
		if c.CardMemoryMiB == 0 {
			request.MemoryPercent = 100
		}
		for _, model := range c.Models {
			request.UseModels = append(request.UseModels, strings.ToLower(model))
		}
		pod.Requests = []*sdk.Request{request}
	}
	return &sdk.Shape{Pod: pod, Count: c.Pods}
}
