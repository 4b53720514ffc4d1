package usage

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
)

var midnight = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)

// A cluster has a clock, and records that several schedulers share.
type cluster struct {
	*testing.T
	*clocktesting.FakeClock
	client *fake.FakeDynamicClient
	// writesLeft is how many writes succeed, or all if it is negative.
	writesLeft int
	readFault  error
}

func newCluster(t *testing.T, start time.Time) *cluster {
	c := &cluster{T: t, FakeClock: clocktesting.NewFakeClock(start), writesLeft: -1}
	c.client = fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{usagerecord.Resource: "UsageRecordList"})
	c.client.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return c.readFault != nil, nil, c.readFault })
	// The fake's own apply creates nothing.
	c.client.PrependReactor("patch", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if c.writesLeft == 0 {
			return true, nil, errors.New("etcd is away")
		}
		c.writesLeft--
		object, patch := &unstructured.Unstructured{}, action.(clienttesting.PatchAction).GetPatch()
		require.Less(t, len(patch), 1<<20)
		require.NoError(t, object.UnmarshalJSON(patch))
		err := c.client.Tracker().Update(usagerecord.Resource, object, "")
		if apierrors.IsNotFound(err) {
			err = c.client.Tracker().Create(usagerecord.Resource, object, "")
		}
		return true, object, err
	})
	return c
}

type scheduler struct {
	*Meter
	*Store
}

func (c *cluster) standby(pods ...*corev1.Pod) scheduler {
	m := New(c.FakeClock)
	s := scheduler{m, NewStore(m, c.client, func() error { return nil })}
	s.see(pods...)
	return s
}

func (c *cluster) leader(pods ...*corev1.Pod) scheduler {
	s := c.standby(pods...)
	s.Load(c.Context())
	return s
}

// see gives each pod one card, in a quota named like its namespace.
func (s scheduler) see(pods ...*corev1.Pod) {
	for _, pod := range pods {
		s.Set(pod, pod.Namespace, map[string]int64{"A100": 1000})
	}
}

func (s scheduler) seconds(team string) (seconds []float64) {
	for _, d := range s.Days(team, time.Time{}) {
		seconds = append(seconds, d.CardSeconds)
	}
	return seconds
}

func (c *cluster) bind(namespace string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: types.UID(rand.Text())},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(c.Now())},
		}},
	}
}

func (c *cluster) save(s scheduler) { require.NoError(c, s.Save(c.Context())) }

// saved returns the card-seconds of each quota in the readable records.
func (c *cluster) saved() map[string]float64 {
	seconds := map[string]float64{}
	require.NoError(c, usagerecord.Client{Interface: c.client}.Days(c.Context(), 0, func(record *usagerecord.Record, _ error) {
		rows, _ := record.Rows()
		for _, row := range rows {
			seconds[row.Quota] += float64(row.CardMicroseconds) / 1e6
		}
	}))
	return seconds
}

func (c *cluster) records() []unstructured.Unstructured {
	list, err := c.client.Resource(usagerecord.Resource).List(c.Context(), metav1.ListOptions{})
	require.NoError(c, err)
	return list.Items
}

func TestCardTimeIsSplitAtMidnightAndFollowsAPodsQuota(t *testing.T) {
	c := newCluster(t, midnight.Add(-100*time.Second))
	s, pod := c.leader(), c.bind("lab")
	s.Set(pod, "vision", map[string]int64{"A100": 2000, "T4": 250})
	c.Step(140 * time.Second)
	s.Set(pod, elasticquota.Default, map[string]int64{"T4": 250})
	c.Step(60 * time.Second)
	s.Remove(pod.UID)
	c.Step(time.Hour)

	require.Equal(t, []float64{2.25 * 100, 2.25 * 40}, s.seconds("vision"))
	require.Equal(t, []float64{0.25 * 60}, s.seconds("namespace/lab"))
	today := s.Days("vision", c.Now())
	require.Len(t, today, 1)
	require.Equal(t, midnight.Unix(), today[0].Start)
	require.NoError(t, testutil.CollectAndCompare(s.Meter, strings.NewReader(`
# HELP inlay_usage_card_seconds_total Card time that pods have held since this scheduler became the leader.
# TYPE inlay_usage_card_seconds_total counter
inlay_usage_card_seconds_total{model="A100",namespace="lab",quota="vision"} 280
inlay_usage_card_seconds_total{model="T4",namespace="lab",quota="vision"} 35
inlay_usage_card_seconds_total{model="T4",namespace="lab",quota="koordinator-default-quota"} 15
`)))
	c.save(s)
	require.Equal(t, map[string]float64{"vision": 315, elasticquota.Default: 15}, c.saved())
	require.Equal(t, s.seconds("vision"), c.leader().seconds("vision"))
}

func TestAClockThatIsSetBackCountsNoTimeTwice(t *testing.T) {
	c := newCluster(t, midnight)
	s := c.leader(c.bind("a"))
	for _, step := range []time.Duration{100, -60, 70} {
		c.Step(step * time.Second)
		c.save(s)
	}
	require.Equal(t, map[string]float64{"a": 110}, c.saved())
}

func TestAStandbyTakesOverWithoutAGapOrAnOverlap(t *testing.T) {
	c := newCluster(t, midnight)
	long, short := c.bind("long"), c.bind("short")
	first, second := c.leader(long, short), c.standby(long, short)
	c.Step(100 * time.Second)
	c.save(first)
	c.save(second)
	require.Zero(t, testutil.CollectAndCount(second.Meter))
	require.Equal(t, map[string]float64{"long": 100, "short": 100}, c.saved())

	c.Step(10 * time.Second)
	second.Remove(short.UID)
	second.see(c.bind("late"))
	c.Step(20 * time.Second)
	second.Load(t.Context())
	c.Step(5 * time.Second)
	c.save(second)
	require.Equal(t, map[string]float64{"long": 135, "short": 110, "late": 25}, c.saved())
	require.Equal(t, []float64{135}, second.seconds("long"))
}

func TestARestartCountsTheTimeWithoutAScheduler(t *testing.T) {
	c := newCluster(t, midnight.Add(-time.Hour))
	pod := c.bind("a")
	s := c.leader(pod)
	c.Step(time.Minute)
	c.save(s)
	c.Step(2 * time.Hour)
	s = c.leader()
	c.Step(time.Minute)
	// It is heard of only after the takeover, and then twice.
	s.see(pod)
	s.Remove(pod.UID)
	s.see(pod)
	c.save(s)
	require.Equal(t, []float64{3600, 3720}, s.seconds("a"))
	require.Equal(t, map[string]float64{"a": 7320}, c.saved())
}

func TestAPodThatIsHeardOfBeforeItsQuotaCountsForTheQuota(t *testing.T) {
	c := newCluster(t, midnight)
	pod, s := c.bind("a"), c.standby()
	c.Step(time.Minute)
	s.Set(pod, "", map[string]int64{"A100": 1000})
	c.Step(time.Second)
	s.see(pod)
	s.Load(t.Context())
	c.save(s)
	require.Equal(t, map[string]float64{"a": 61}, c.saved())
}

func TestASaveThatIsCutShortLosesAndRepeatsNothing(t *testing.T) {
	for writes := range 4 {
		c := newCluster(t, midnight.Add(-time.Minute))
		var pods []*corev1.Pod
		want := map[string]float64{}
		for i := range usagerecord.MaxRows + 1 {
			pods, want[fmt.Sprint(i)] = append(pods, c.bind(fmt.Sprint(i))), 150
		}
		s := c.leader(pods...)
		c.Step(30 * time.Second)
		c.save(s)
		c.Step(time.Minute)
		c.writesLeft = writes
		require.ErrorContains(t, s.Save(t.Context()), "etcd is away")
		c.writesLeft = -1
		c.Step(time.Minute)
		c.save(c.leader(pods...))
		require.Equal(t, want, c.saved(), "after %d of 4 writes", writes)
	}
}

func TestWhatCannotBeReadOrWrittenNowIsNotLost(t *testing.T) {
	c := newCluster(t, midnight)
	pod := c.bind("a")
	s := c.leader(pod)
	c.Step(100 * time.Second)
	c.save(s)
	c.Step(20 * time.Second)

	c.readFault = errors.New("forbidden")
	s = c.leader(pod)
	c.Step(30 * time.Second)
	require.Equal(t, []float64{30}, s.seconds("a"))
	require.ErrorContains(t, s.Save(t.Context()), "forbidden")
	c.readFault = nil
	s.mayAct = func() error { return errors.New("the lease is old") }
	require.ErrorContains(t, s.Save(t.Context()), "the lease is old")
	require.Equal(t, map[string]float64{"a": 100}, c.saved())

	s.Remove(pod.UID)
	s.mayAct = func() error { return nil }
	c.Step(48 * time.Hour)
	c.save(s)
	require.Equal(t, map[string]float64{"a": 150}, c.saved())
	require.Equal(t, []float64{150}, s.seconds("a"))

	c.writesLeft = 0 // An idle scheduler writes nothing.
	c.Step(time.Hour)
	c.save(s)
	c.Step((HistoryDays + 1) * 24 * time.Hour)
	c.save(s)
	require.Empty(t, s.accounts)
	require.Empty(t, s.teams)
}

func TestNewerAndDamagedRecordsStayAsTheyAre(t *testing.T) {
	for name, damage := range map[string]map[string]any{
		"newer": {"version": int64(2), "more": "x"}, "not base64": {"data": "*"}, "not gzip": {"version": int64(1), "data": "AAAA"},
	} {
		c := newCluster(t, midnight)
		pod := c.bind("a")
		s := c.leader(pod)
		if name != "not gzip" { // Any bytes are a state.
			s.SetState("fair", []byte("old"))
		}
		c.Step(100 * time.Second)
		c.save(s)
		damaged := c.records()
		for i := range damaged {
			for key, value := range damage {
				require.NoError(t, unstructured.SetNestedField(damaged[i].Object, value, "spec", key))
			}
			require.NoError(t, c.client.Tracker().Update(usagerecord.Resource, &damaged[i], ""))
		}
		c.Step(10 * time.Second)
		s = c.leader(pod)
		require.Empty(t, s.State("fair"), name)
		s.SetState("fair", []byte("new"))
		c.save(s)
		require.Subset(t, c.records(), damaged, name)
		require.Equal(t, map[string]float64{"a": 10}, c.saved(), name)
		require.Equal(t, "new", string(c.leader().State("fair")), name)
	}
}

func TestAPluginsStateOutlivesLeadersInOneRecord(t *testing.T) {
	c := newCluster(t, midnight)
	largest := bytes.Repeat([]byte{0xff}, MaxStateBytes)
	for _, state := range [][]byte{[]byte("first"), largest} {
		s := c.leader()
		s.SetState("Any name/", state)
		s.SetState("Any name/", make([]byte, MaxStateBytes+1))
		c.save(s)
		c.Step((HistoryDays + 2) * 24 * time.Hour)
		require.Equal(t, state, c.leader().State("Any name/"))
	}
	require.Len(t, c.records(), 1)
}

func TestTenThousandOfTheLongestNamesFit(t *testing.T) {
	name := func(length int) (text string) {
		for len(text) < length {
			text += rand.Text()
		}
		return text[:length]
	}
	c := newCluster(t, midnight)
	s := c.leader()
	for range 10_000 {
		s.Set(c.bind(name(63)), name(253), map[string]int64{name(300) + "\xff": 1000})
	}
	c.Step(time.Second)
	c.save(s)
	require.Len(t, c.records(), 10_000/usagerecord.MaxRows)
	require.Len(t, c.saved(), 10_000)
}

func BenchmarkAPodsStartAndEnd(b *testing.B) {
	c := &cluster{FakeClock: clocktesting.NewFakeClock(midnight)}
	m, pod, cards := New(c.FakeClock), c.bind("a"), map[string]int64{"A100": 500}
	m.lead()
	for b.Loop() {
		m.Set(pod, "a", cards)
		m.Remove(pod.UID)
	}
}
