package loop

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWhatGoesSoonStartsTogetherWithoutTheLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int32
		l := New()
		startedAfter := func(d time.Duration) int32 {
			time.Sleep(d)
			synctest.Wait()
			return started.Load()
		}
		for range 2 {
			started.Store(0)
			l.GoSoon(func() { started.Add(1) })
			require.Zero(t, startedAfter(4*time.Millisecond))
			l.GoSoon(func() { started.Add(1) })
			require.EqualValues(t, 2, startedAfter(time.Millisecond))
		}
	})
}
