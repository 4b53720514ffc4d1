package main

import (
	"testing"

	sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"
)

func TestAQuotaStopsAtItsMax(t *testing.T) {
	cpu := func(milli int64) []*sdk.Amount { return []*sdk.Amount{{Resource: "cpu", Value: milli}} }
	p := newPolicy()
	p.Update(&sdk.QuotaChanges{Quotas: []*sdk.Quota{{Name: "team", Max: cpu(4000)}}, Usage: []*sdk.Usage{{Quota: "team", Used: cpu(3000)}}})
	for milli, want := range map[int64]sdk.Refusal{1000: sdk.RefusalNone, 1001: sdk.RefusalLimit} {
		if got := p.Admit(&sdk.Claim{Pod: &sdk.QuotaPod{Quota: "team", Amounts: cpu(milli)}}).Refusal; got != want {
			t.Errorf("%dm more: got %v, want %v", milli, got, want)
		}
	}
}
