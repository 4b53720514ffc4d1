package test

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// startDashboard runs inlayctl until the test ends, and returns the address that it prints.
func startDashboard(t *testing.T, args ...string) string {
	t.Helper()
	c := command(t, t.TempDir(), "inlayctl", args...)
	output, err := c.StdoutPipe()
	require.NoError(t, err)
	c.Stderr, c.Cancel = c.Stdout, func() error { return c.Process.Signal(os.Interrupt) }
	require.NoError(t, c.Start())
	t.Cleanup(func() {
		_, _ = io.Copy(t.Output(), output)
		_ = c.Wait()
		require.True(t, c.ProcessState.Success())
	})
	announcement := regexp.MustCompile(`The dashboard is at (http://127\.0\.0\.1:\d+/)`)
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if found := announcement.FindStringSubmatch(lines.Text()); found != nil {
			return found[1]
		}
		t.Log(lines.Text())
	}
	require.FailNow(t, "no address was printed")
	return ""
}

func TestTheDashboardOfASimulation(t *testing.T) {
	profile := write(t, "p.yaml", "nodes: [{card: A100, cards: 2}]\nquotas: [{name: team, max: {cpu: 100}}]\npods: [{count: 3, vendor: nvidia, quota: team}]")
	s := &sim{t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	ofSim := startDashboard(t, "sim", "--no-manager", "--profile", profile, "--write-kubeconfig", s.kubeconfig)
	for _, address := range []string{ofSim, startDashboard(t, "dashboard", "--kubeconfig", s.kubeconfig)} {
		for _, want := range []string{`"levels":[100,100]`, `"details":"0/1 nodes are available`, `"place":1`, `{"name":"team","depth":0,"waiting":1`, `"pods":2}`} {
			s.eventually(address+" shows "+want, func() bool {
				response, err := http.Get(address + "state")
				require.NoError(t, err)
				defer response.Body.Close()
				state, err := io.ReadAll(response.Body)
				require.NoError(t, err)
				return strings.Contains(string(state), want)
			})
		}
	}
}

func TestPagesRefuseBadPlacesBeforeAnyWork(t *testing.T) {
	nodes, pods, folder := write(t, "nodes.csv", nodesCSV), write(t, "pods.csv", podsCSV), t.TempDir()
	earlier, fresh := write(t, "report.html", "earlier"), filepath.Join(folder, "out")
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(folder, link))
	for want, args := range map[string][]string{
		"file name too long":        {"pack", "--nodes", nodes, "--pods", pods, "--report", filepath.Join(folder, strings.Repeat("x", 300))},
		"the file of --pods":        {"pack", "--nodes", nodes, "--pods", pods, "--report", pods},
		"the file of --placements":  {"pack", "--nodes", nodes, "--pods", pods, "--placements", fresh, "--report", filepath.Join(link, "out")},
		"the file of --nodes":       {"pack", "--nodes", nodes, "--pods", pods, "--cpu-profile", nodes},
		"the file of --profile":     {"bench", "--profile", earlier, "--heap-profile", earlier},
		"the file of --cpu-profile": {"bench", "--cpu-profile", fresh, "--heap-profile", fresh},
		"the file of --plugin":      {"replay", "--plugin", earlier, "--cpu-profile", earlier},
		"is not a plain file":       {"bench", "--report", folder},
		"--placements: ":            {"pack", "--nodes", nodes, "--pods", pods, "--placements", folder},
		"cannot write":              {"bench", "--report", filepath.Join(fresh, "report.html")},
		"--engine is":               {"bench", "--engine", "steam", "--report", earlier},
		"is not a loopback address": {"dashboard", "--address", "0.0.0.0:0"},
		"--dashboard-address: ":     {"sim", "--dashboard-address", ":0"},
	} {
		stdout, stderr, err := inlayctl(t, args...)
		require.Error(t, err)
		require.Empty(t, stdout)
		require.Contains(t, stderr, want)
	}
	require.Empty(t, entries(t, folder))
	content, err := os.ReadFile(earlier)
	require.NoError(t, err)
	require.Equal(t, "earlier", string(content))
}

func TestAReportIsWrittenThroughALink(t *testing.T) {
	target, link := write(t, "report.html", "earlier"), filepath.Join(t.TempDir(), "latest.html")
	require.NoError(t, os.Symlink(target, link))
	_, stderr, err := inlayctl(t, "pack", "--nodes", write(t, "nodes.csv", nodesCSV), "--pods", write(t, "pods.csv", podsCSV), "--report", link)
	require.NoError(t, err, stderr)
	content, err := os.ReadFile(target)
	require.NoError(t, err)
	require.Contains(t, string(content), "<h1>Inlay packing: pods.csv</h1>")
}
