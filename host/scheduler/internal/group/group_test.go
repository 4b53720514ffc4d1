package group

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// A rig has one group, whose minimum is 3.
type rig struct {
	*Groups
	*clocktesting.FakePassiveClock
	group *Group
}

func newRig() *rig {
	clock := clocktesting.NewFakePassiveClock(time.Unix(1e9, 0))
	return &rig{Groups: New(clock), FakePassiveClock: clock}
}

func (r *rig) set(node string, names ...string) (pod *corev1.Pod) {
	for _, name := range names {
		pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Annotations: map[string]string{podgroup.NameKey: "g", podgroup.MinKey: "3"}}}
		r.group, _ = r.Set(new(podgroup.Declare(pod, nil, nil)), pod, node)
	}
	return pod
}

func (r *rig) needed() (names []string) {
	for _, pod := range r.group.Readiness(r.Now()).Needed {
		names = append(names, pod.Name)
	}
	return names
}

func TestTheOldestMembersStartOnceThereAreEnough(t *testing.T) {
	r := newRig()
	r.set("", "a", "b")
	require.Empty(t, r.needed())
	r.set("", "c", "d")
	require.Equal(t, []string{"a", "b", "c"}, r.needed())
}

func TestMembersThatSucceededCountUntilAnotherComes(t *testing.T) {
	r := newRig()
	r.set("", "a")
	r.group.SetFinished(2)
	require.Equal(t, []string{"a"}, r.needed())
	r.set("", "b")
	require.Empty(t, r.needed())
}

func TestAGroupIsBrokenByALossAndNotByAnEnd(t *testing.T) {
	r := newRig()
	r.set("n", "a", "b", "c")
	r.Remove("a", false)
	require.False(t, r.group.Broken())
	r.Remove("b", true)
	require.True(t, r.group.Broken())

	r.set("", "d", "e")
	require.Empty(t, r.needed(), "the rest may be about to be deleted too")
	r.SetTime(r.Now().Add(SettleTime))
	require.Equal(t, []string{"d", "e"}, r.needed())
	r.set("n", "d", "e")
	require.False(t, r.group.Broken())
}

func TestAStartThatWasCutShortGoesOnOnlyAsAWhole(t *testing.T) {
	r := newRig()
	r.set("n", "a").Annotations[podgroup.NextKey] = podgroup.NextVersion + "c"
	r.set("", "c")
	require.Empty(t, r.needed())
	r.set("", "b")
	require.Equal(t, []string{"c", "b"}, r.needed())
}
