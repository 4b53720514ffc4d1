package rank

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// BenchmarkPlace is the cost of deciding one pod: ranking 5,000 nodes, naming cards and reserving them.
func BenchmarkPlace(b *testing.B) {
	for _, policy := range []string{"pack", "fgd", "bestfit"} {
		b.Run(policy, func(b *testing.B) {
			f := newFixture(b, policy)
			for i := range 5000 {
				f.ledger.SetNode(testkit.Node(fmt.Sprintf("n%04d", i), []string{"A100", "H100"}[i/3000], 8))
			}
			f.ranker.Sync(f.ledger.Changes())
			random := rand.New(rand.NewPCG(1, 1))
			pick := func(values ...int64) int64 { return values[random.IntN(len(values))] }
			for i := 0; b.Loop(); i++ {
				want := testkit.GPU(1, pick(8192, 16384, 24576, 40000), pick(10, 20, 30, 50))
				if random.IntN(10) < 4 {
					want = testkit.GPU(pick(1, 1, 1, 1, 1, 1, 2, 4), 0, -1)
				}
				f.place(testkit.Pod(fmt.Sprint("p", i), want.CPU(1000*pick(2, 4, 8))))
			}
		})
	}
}
