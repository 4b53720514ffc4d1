package main

import (
	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
	"github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go/settings"
)

type config struct {
	EnableRuntimeQuota            bool `json:"enableRuntimeQuota"`
	EnableMinQuotaScale           bool `json:"enableMinQuotaScale"`
	EnableCheckParentQuota        bool `json:"enableCheckParentQuota"`
	DisableDefaultQuotaPreemption bool `json:"disableDefaultQuotaPreemption"`
	GuaranteeUsage                bool `json:"guaranteeUsage"`
	LendUnusableShares            bool `json:"lendUnusableShares"`
}

func defaults() config {
	return config{EnableRuntimeQuota: true, EnableMinQuotaScale: true, DisableDefaultQuotaPreemption: true, LendUnusableShares: true}
}

func (p *plugin) Configure(text []byte, _ *sdk.Manifest) error { return settings.Read(text, &p.config) }
