package backends

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/fake"
)

func scripted(t *testing.T, text string, now *time.Time) *script {
	card, err := hal.FindCard("H100")
	require.NoError(t, err)
	s := &script{path: filepath.Join(t.TempDir(), "script.yaml"), card: card, count: 2, now: func() time.Time { return *now }}
	require.NoError(t, os.WriteFile(s.path, []byte(text), 0o600))
	return s
}

func TestACardFollowsItsLatestStepAndANewTextRestartsTheClock(t *testing.T) {
	var now time.Time
	s := scripted(t, "\ufeffsteps:\r\n- {after: 1m, cards: 1}\r\n- {after: 10s, cards: [1], fault: ecc}\r\n- {watts: 70}\r\n", &now)
	busy := fake.Condition{Power: hal.Known[hal.Watts](70)}
	expect := func(wait time.Duration, want map[int]fake.Condition) {
		t.Helper()
		now = now.Add(wait)
		conditions, err := s.conditions()
		require.NoError(t, err)
		require.Equal(t, want, conditions)
	}
	expect(0, map[int]fake.Condition{0: busy, 1: busy})
	expect(10*time.Second, map[int]fake.Condition{0: busy, 1: {Fault: fake.ECC}})
	expect(50*time.Second, map[int]fake.Condition{0: busy, 1: {}})
	require.NoError(t, os.Remove(s.path))
	expect(0, map[int]fake.Condition{0: busy, 1: {}})
	require.NoError(t, os.WriteFile(s.path, []byte("steps: {after: 1s, cards: 0, fault: lost}"), 0o600))
	expect(0, map[int]fake.Condition{})
	expect(time.Second, map[int]fake.Condition{0: {Fault: fake.Lost}})
}

func TestBadScripts(t *testing.T) {
	for text, want := range map[string]string{
		"version: 2":                       "version 2 is unknown",
		"steps: {cards: 2}":                "line 1",
		"steps: {after: soon}":             `after is "soon"; write a time such as 30s`,
		"steps: {falt: lost}":              "fault",
		"steps: {partitions: 2}":           "card H100 has no partitions",
		"steps: {mig: [4g.40gb, 4g.40gb]}": "take 8 slices, but a card has 7",
		"steps: {mig: big}":                `"big" is not a MIG profile`,
		"steps: {processes: {}}":           "a process needs a pid",
	} {
		_, err := scripted(t, text, &time.Time{}).conditions()
		require.ErrorContains(t, err, want, text)
	}
}
