package sdk

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func FuzzQuotaDecoderAgreesWithTheGeneratedCode(f *testing.F) {
	list := func(values ...int64) (amounts []*Amount) {
		for i, value := range values {
			amounts = append(amounts, &Amount{Resource: strings.Repeat("r", 1+50*(i%4)), Value: value})
		}
		return amounts
	}
	usage := &Usage{
		Quota: "a", Request: list(0, 1, math.MaxInt64), Used: list(127, 128), NonPreemptibleRequest: list(2), NonPreemptibleUsed: list(3),
		Leaving: list(4), SmallestWaiting: list(5, 6, 7, 8, 9),
	}
	long := &Usage{Quota: "long"}
	for i := range int64(slabAmounts + 1) {
		long.Used = append(long.Used, list(i)...)
	}
	pod := &QuotaPod{Quota: "a", Amounts: list(1, -1), Priority: 3, NonPreemptible: true}
	for _, query := range []*abi.QuotaQuery{
		{Changes: &QuotaChanges{Usage: []*Usage{usage, {}, usage}}, Claims: []*Claim{{Pod: pod, With: []*QuotaPod{pod}}, {Quiet: true}}, Report: true},
		{Changes: &QuotaChanges{Removed: []string{"b"}, Usage: []*Usage{usage}}, Eviction: &Eviction{Claim: &Claim{Pod: pod}}},
		{Changes: &QuotaChanges{Usage: []*Usage{long, usage}}},
	} {
		data, err := query.MarshalVT()
		require.NoError(f, err)
		f.Add(data)
		f.Add(append(data, data...))
		f.Add(data[:len(data)/2])
	}
	var decoder quotaDecoder
	f.Fuzz(func(t *testing.T, data []byte) {
		var want, got abi.QuotaQuery
		if want.UnmarshalVT(data) != nil {
			require.Error(t, decoder.query(data, &got))
			return
		}
		require.NoError(t, decoder.query(data, &got))
		require.Equal(t, &want, &got)
	})
}
