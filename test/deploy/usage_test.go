package deploy

import (
	"encoding/json"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
	"github.com/inlay-scheduler/inlay/test/internal/stock"
)

func TestUsageIsSavedWithTheChartsRightsAndOutlastsTheRelease(t *testing.T) {
	c := newCluster(t, "--set=nodeSelector=")
	_, err := c.CoreV1().Nodes().Create(t.Context(), testkit.Node("only", "T4", 1), metav1.CreateOptions{})
	require.NoError(t, err)
	c.devicePlugins()
	scheduler := c.scheduler()
	cardSeconds := func(timeout string) (seconds float64, notes []string) {
		output, err := exec.CommandContext(t.Context(), binary("inlayctl"), "usage", "--kubeconfig", c.Kubeconfig, "--json", "--timeout", timeout).Output()
		require.NoError(t, err)
		var report struct {
			Rows  []struct{ CardHours float64 }
			Notes []string
		}
		require.NoError(t, json.Unmarshal(output, &report))
		for _, row := range report.Rows {
			seconds += row.CardHours * 3600
		}
		return seconds, report.Notes
	}
	submitted := time.Now()
	c.submit(0, 5)
	stock.Eventually(t, "the card is full", func() bool { return c.waiting(5) == 0 })
	time.Sleep(time.Second)
	current, notes := cardSeconds("1m")
	require.Empty(t, notes)
	require.Greater(t, current, 0.5)
	require.Less(t, current, time.Since(submitted).Seconds()+1) // A pod's times are in whole seconds.
	requireNothingForbidden(t, scheduler)

	scheduler.Stop()
	c.install("--set=queue.policy=fifo")
	c.Helm(t, "uninstall", "inlay")
	kept, notes := cardSeconds("100ms")
	require.Len(t, notes, 1)
	require.GreaterOrEqual(t, kept, current)
}
