package sdk

import (
	"math"
	"slices"
	"testing"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

type policyFunc func(*Queue)

func (f policyFunc) Decide(q *Queue) { f(q) }

func queueHost(t *testing.T, policy policyFunc) *QueueTestHost {
	host, err := NewQueueTestHost(Manifest{Name: "test", PodLabels: []string{"listed"}}, policy, "")
	if err != nil {
		t.Fatal(err)
	}
	return host
}

func TestOnlyDecisionsThatDifferAreSent(t *testing.T) {
	host := queueHost(t, func(q *Queue) {
		for w := range q.Workloads() {
			q.Edit(w).Held = w.Label("listed")+w.Label("unlisted") != ""
		}
	})
	held := &Workload{Id: 1, Labels: []*Pair{{Key: "listed", Value: "x"}}, Decision: &Decision{Key: 7, Reason: "built-in"}}
	host.Set(&Workload{Id: 2, Labels: []*Pair{{Key: "unlisted", Value: "x"}}})
	for range 2 {
		host.Set(held)
		if sent := host.Decide(); len(sent) != 1 || !sent[0].Held || sent[0].Key != 7 || sent[0].Reason != "built-in" {
			t.Fatalf("sent %+v, want the first workload's decision with only Held changed", sent)
		}
		if sent := host.Decide(); len(sent) != 0 {
			t.Fatalf("sent %+v again", sent)
		}
	}
}

func TestRecentUsageDecaysAndGrowsBetweenCalls(t *testing.T) {
	var got float64
	host := queueHost(t, func(q *Queue) { got = q.RecentUsage(q.Team("a"), Day) })
	host.SetTeam(&Team{Name: "a", Usage: []*UsageDay{{Start: host.Now - 2*Day, CardSeconds: 2 * Day}, {Start: host.Now - Day, CardSeconds: 2 * Day}}})
	host.Set(&Workload{Id: 1, Team: "a", GpuMilli: 2000, Start: host.Now - 2*Day})
	for days := 2.0; days < 5; days++ {
		host.Decide()
		// The integral of two cards, halving each day.
		if want := 2 * Day / math.Ln2 * (1 - math.Exp2(-days)); math.Abs(got-want) > 1 {
			t.Errorf("after %g days the usage is %g, want %g", days, got, want)
		}
		host.Now += Day
	}
}

func TestOrderByTeamMovesOnlyTeamsThatWereOvertaken(t *testing.T) {
	ranks := map[string]float64{"a": 1, "b": 2, "c": 3}
	host := queueHost(t, func(q *Queue) { q.OrderByTeam(func(team *Team) float64 { return ranks[team.Name] }) })
	for i, team := range []string{"c", "b", "a", "c"} {
		host.Set(&Workload{Id: uint64(i + 1), Team: team})
	}
	for _, step := range []struct {
		a     float64
		moved int
		order []uint64
	}{{1, 4, []uint64{3, 2, 1, 4}}, {1.5, 0, []uint64{3, 2, 1, 4}}, {2.5, 1, []uint64{2, 3, 1, 4}}} {
		ranks["a"] = step.a
		if moved := len(host.Decide()); moved != step.moved || !slices.Equal(host.Order(), step.order) {
			t.Errorf("at rank %g, %d moved and the order is %v; want %d and %v", step.a, moved, host.Order(), step.moved, step.order)
		}
	}
}

func FuzzQueueDecoder(f *testing.F) {
	f.Add(encode(&abi.QueueQuery{Now: 5, Save: true, Teams: []*Team{{Name: "a"}}, Workloads: []*Workload{{Id: 1, Team: "a", Decision: &Decision{Key: 1}}}}))
	f.Fuzz(func(t *testing.T, request []byte) {
		var want abi.QueueQuery
		q := newQueueServer(&Manifest{}, nil).queue
		_, err := q.receive(request)
		if want.UnmarshalVT(request) != nil {
			return
		}
		if err != nil || q.Now != want.Now || len(q.Changed) != len(want.Workloads) {
			t.Fatalf("got %d workloads at %d and %v, want %d at %d", len(q.Changed), q.Now, err, len(want.Workloads), want.Now)
		}
	})
}
