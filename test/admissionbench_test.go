package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// BenchmarkWebhooks sends reviews to the manager's process over TLS at a fixed rate, whether or not earlier ones have
// been answered, and times each from when it was due. "unchanged" is a review that needs no work.
func BenchmarkWebhooks(b *testing.B) {
	const interval = time.Second / 200
	profile := filepath.Join(b.TempDir(), "p.yaml")
	require.NoError(b, os.WriteFile(profile, []byte("nodes: {count: 5000, card: A100, cards: 8, cpu: 128, memory: 1Ti}"), 0o600))
	r := startAdmissionRig(b, "--profile", profile, "--no-scheduler")
	r.quota(ElasticQuota("vision", "", "inlay.dev/gpu-milli=64k cpu=1k"))
	r.startManager(b.TempDir(), ownSecret)
	webhooks := r.registered()
	for _, test := range []struct {
		name, hook string
		object     *manifest
		patched    bool
		warnings   int
	}{
		{"unchanged", "pod", podOf("p", Want{}), false, 0},
		{"pod", "pod", podOf("p", oneCard), true, 0},
		{"job-defaults", "job-defaults", workloadOf("Job", "w", oneCard, managed, inQueue+"vision"), true, 0},
		{"rayjob-defaults", "rayjob-defaults", workloadOf("RayJob", "w", oneCard, managed, inQueue+"vision"), true, 0},
		{"job", "job", r.quiet(r.try(workloadOf("Job", "w", oneCard, managed, inQueue+"vision"))), false, 0},
		{"job-that-no-node-holds", "job", r.try(workloadOf("Job", "w", oneCard.CPU(129_000), managed, inQueue+"vision")).manifest, false, 1},
	} {
		b.Run(test.name, func(b *testing.B) {
			hook := webhooks[test.hook+".inlay.dev"]
			client, body := callerOf(hook), reviewOf(must(test.object.MarshalJSON()))
			defer client.CloseIdleConnections()
			var mu sync.Mutex
			var took []time.Duration
			var calls sync.WaitGroup
			for due := time.Now(); b.Loop(); due = due.Add(interval) {
				time.Sleep(time.Until(due))
				began := due
				calls.Go(func() {
					response, _, err := postReview(client, *hook.URL, body)
					spent := time.Since(began)
					if assert.NoError(b, err) {
						assert.Equal(b, fmt.Sprint(true, test.patched, test.warnings), fmt.Sprint(response.Allowed, response.Patch != nil, len(response.Warnings)))
					}
					mu.Lock()
					defer mu.Unlock()
					took = append(took, spent)
				})
			}
			calls.Wait()
			slices.Sort(took)
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
