package grant

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

func TestPickedUnitsAreDisjointAndNoneIsStranded(t *testing.T) {
	const total = 120
	for _, group := range []int{1, 2} {
		random := rand.New(rand.NewPCG(1, uint64(group)))
		var held Grants
		for i := range 500 {
			held = slices.DeleteFunc(held, func(*Grant) bool { return random.IntN(6) == 0 })
			var taken Units
			for _, g := range held {
				taken = append(taken, g.Parts[0].Units...)
			}
			g, count := &Grant{PodUID: types.UID(fmt.Sprint(i))}, group*(1+random.IntN(30))
			units, err := held.PickUnits(g, "card", count, total, group, nil)
			if len(taken)+count > total {
				require.Error(t, err)
				continue
			}
			require.Len(t, units, count)
			for j, unit := range units {
				require.False(t, slices.Contains(taken, unit))
				require.Equal(t, j%group, unit%group, "units come in aligned groups")
			}
			g.Parts = []Part{{CardID: "card", Units: units}}
			held = append(held, g)
		}
	}
}

func FuzzUnits(f *testing.F) {
	for _, text := range []string{"", "0-44,60", "3,2", "1-99999999999", "-1", "1,2,3"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var read, again Units
		if read.UnmarshalText([]byte(text)) != nil {
			return
		}
		require.True(t, slices.IsSorted(read))
		require.NoError(t, again.UnmarshalText([]byte(read.String())))
		require.Equal(t, read, again)
	})
}
