package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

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
	settings := map[string]*bool{
		"enableRuntimeQuota":            &p.config.EnableRuntimeQuota,
		"enableMinQuotaScale":           &p.config.EnableMinQuotaScale,
		"enableCheckParentQuota":        &p.config.EnableCheckParentQuota,
		"disableDefaultQuotaPreemption": &p.config.DisableDefaultQuotaPreemption,
		"guaranteeUsage":                &p.config.GuaranteeUsage,
		"lendUnusableShares":            &p.config.LendUnusableShares,
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal(text, &given); err != nil {
		return fmt.Errorf("the configuration is not a JSON object: %w", err)
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if settings[key] == nil {
			return fmt.Errorf("%.40q is not a setting; write %s", key, strings.Join(slices.Sorted(maps.Keys(settings)), ", "))
		}
		if json.Unmarshal(given[key], settings[key]) != nil {
			return fmt.Errorf("%s is %.40s; write true or false", key, given[key])
		}
	}
	return nil
}
