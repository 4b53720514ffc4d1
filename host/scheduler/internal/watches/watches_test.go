package watches

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyALongOutageCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := New(nil)
		for range 3 {
			ended := w.opened(Pods)
			time.Sleep(5 * time.Minute)
			ended()
			time.Sleep(1500 * time.Millisecond)
			require.NoError(t, w.Check())
		}
		w.opened(Pods)()
		time.Sleep(time.Second)
		require.ErrorIs(t, w.Check(), errBehind, "a watch that ends at once is no return")
		w.opened(Pods)
		require.ErrorIs(t, w.Check(), errBehind, "it has yet to catch up")
	})
}
