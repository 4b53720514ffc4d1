package plugin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

func TestAPodThatIsTriedEveryTenSecondsHasEventsAtFirstAndThenEveryFiveMinutes(t *testing.T) {
	first := time.Unix(1234, 0)
	queued := framework.QueueingParams{Timestamp: first, InitialAttemptTimestamp: &first}
	var reported []int
	for second := 0; second < 900; second += 10 {
		now := first.Add(time.Duration(second) * time.Second)
		if queued.Attempts++; !reportedLately(queued, now) {
			reported = append(reported, second)
		}
		queued.Timestamp = now
	}
	require.Equal(t, []int{0, 10, 20, 300, 600}, reported)
}
