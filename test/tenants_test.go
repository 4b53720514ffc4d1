package test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/test/internal/stock"
	"github.com/inlay-scheduler/inlay/test/internal/tenancy"
)

func TestTenantsInTheSimulation(t *testing.T) {
	kubeconfig, address := filepath.Join(t.TempDir(), "kubeconfig"), tenancy.FreeAddress(t)
	background(t, "inlayctl", "sim", "--profile=empty", "--write-kubeconfig", kubeconfig, "--metrics-bind-address", address, "--dashboard-address=127.0.0.1:0")
	require.Eventually(t, func() bool { _, err := os.Stat(kubeconfig); return err == nil }, 3*time.Minute, 20*time.Millisecond)
	tenancy.Run(t, stock.Connect(t, kubeconfig), map[string]string{address: `pod="secret-project"`})
}
