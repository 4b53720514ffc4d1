package main

import (
	"bytes"
	"encoding/json"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

type config struct {
	EnableRuntimeQuota, EnableMinQuotaScale, EnableCheckParentQuota   bool
	DisableDefaultQuotaPreemption, GuaranteeUsage, LendUnusableShares bool
}

func defaults() config {
	return config{EnableRuntimeQuota: true, EnableMinQuotaScale: true, DisableDefaultQuotaPreemption: true, LendUnusableShares: true}
}

func (p *plugin) Configure(text []byte, _ *sdk.Manifest) error {
	if len(text) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(&p.config)
}
