package explanation

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheQueueIsPlainTextAndSaysWhereItIsCut(t *testing.T) {
	now := time.Unix(1e9, 0)
	queue := Queue{Omitted: 7, Workloads: []Waiter{
		{Position: 1, Namespace: "ml", Name: "train", Pods: 2, GPUMilli: 16000, Quota: "vision", WaitedSeconds: 4 * 3600,
			ExpectedStart: new(metav1.NewTime(now.Add(20 * time.Minute))), RoomKept: true, Reason: "no room"},
		{Position: 3, Namespace: "ml", Name: "serve", Pods: 1, GPUMilli: 250, Quota: "web", WaitedSeconds: 5, Reason: "a\nb\x1b[2J"},
	}}
	var out strings.Builder
	require.NoError(t, queue.write(&out, now))
	require.Equal(t, `POSITION   NAMESPACE   NAME    PODS   CARDS   QUOTA    WAITED   EXPECTED START      REASON
1          ml          train   2      16      vision   4h       in 20m, room kept   no room
3          ml          serve   1      0.25    web      5s       unknown             a b [2J
7 more wait behind these, and do not fit in one answer; -n lists one namespace.
`, out.String())
}
