package plugincmd

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/wasmtest"
	"github.com/inlay-scheduler/inlay/internal/wasm/builtin"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func fullQosQuery(do string) *abi.QosQuery {
	pairs := []*abi.Pair{{Key: "do", Value: do}}
	samples := []*abi.Sample{{Metric: "gpu_power", Value: -0.25, PodUid: "b", CardId: "0"}}
	return &abi.QosQuery{
		TimeMs: 1 << 41, State: []byte{0, 255}, CpuMilli: 8000, MemoryBytes: 1 << 36, UnderPressure: true, MaxEvictions: 5, Excess: 0.1,
		Samples: samples, Labels: pairs, Annotations: pairs,
		Rules: []*abi.QosRule{{Preview: true}, {
			Name: "p/a", Metric: "gpu_power", Watermark: 1e300, AvoidanceThreshold: 2, RestoreThreshold: 3, CooldownSeconds: 4,
			Throttles: true, MinCpuPercent: 5, StepCpuPercent: 6, Evicts: true, GraceSeconds: -1, Samples: samples, Candidates: []uint32{1, 300},
		}},
		Pods: []*abi.QosPod{{Leaving: true, Vanished: true, Refused: true, Containers: []*abi.QosContainer{{Refused: true}}}, {
			Uid: "b", Priority: -2, QosClass: abi.QosClass_QOS_CLASS_GUARANTEED, StartTime: 1 << 33, CpuMilli: 1.5, MemoryBytes: 7,
			ElasticCpuMilli: 8, ElasticMemoryBytes: 9, Namespace: "team", Labels: pairs, Annotations: pairs,
			Cards: []*abi.CardUse{{CardId: "0", MemoryBytes: -1, MemoryPercent: -1, UtilizationPercent: 12.5}},
			Containers: []*abi.QosContainer{
				{CpuMilli: 0.5, RequestMilli: 1, LimitMilli: 2, ElasticMilli: 3, QuotaUs: 2000, PeriodUs: 4, Lowered: true, OriginalQuotaUs: -1}, {QuotaUs: -1},
			},
		}},
	}
}

var qosCases = []conformanceCase{
	{"qos", "every field arrives, and statuses are filled in", func(t *testing.T, p *probe) {
		query := fullQosQuery("nothing")
		plan, err := p.Plan(query)
		require.NoError(t, err)
		require.Equal(t, &abi.QosPlan{State: []byte(digests(query)), Statuses: make([]abi.RuleStatus, 2)}, plan)
	}},
	{"qos", "every field of a plan comes back", func(t *testing.T, p *probe) {
		query := fullQosQuery("act")
		plan, err := p.Plan(query)
		require.NoError(t, err)
		require.Equal(t, &abi.QosPlan{
			State: []byte(digests(query)), UnderPressure: true, Evictions: []*abi.QosEviction{{Pod: 1, Rule: 1}},
			Statuses: []abi.RuleStatus{abi.RuleStatus_RULE_STATUS_RESTORED, abi.RuleStatus_RULE_STATUS_TRIGGERED},
			Quotas:   []*abi.QosQuota{{Pod: 1, Container: 1, QuotaUs: 1000, Rule: 1}, {Pod: 1, QuotaUs: -1}},
		}, plan)
	}},
	{"qos", "it scores nothing", func(t *testing.T, p *probe) {
		_, err := p.score(&abi.Pod{}, &abi.Node{})
		require.ErrorContains(t, err, "scores no nodes")
	}},
	{"score", "it plans nothing", func(t *testing.T, p *probe) {
		_, err := p.Plan(&abi.QosQuery{})
		require.ErrorContains(t, err, "does not have the qos role")
	}},
}

func TestTheCheckOfAQosPlugin(t *testing.T) {
	wasm, err := builtin.Qos()
	require.NoError(t, err)
	report, err := checked(t, write(t, "qos.wasm", wasm))
	require.NoError(t, err, "%+v", report)
	require.Zero(t, report.ClockReads)
	require.Equal(t, "plan", report.Operations[0].Name)

	rogue := wasmtest.Build(t, "internal/node/qos/testdata/rogue")
	report, err = checked(t, rogue, "--config", write(t, "config.yaml", []byte("does: evict")))
	require.Error(t, err)
	require.Contains(t, report.Faults.Examples[0], "it would evict pod")
	report, err = checked(t, rogue, "--config", write(t, "config.yaml", []byte("does: remember")))
	require.Error(t, err)
	require.Positive(t, report.RunDifferences.Count)
}
