//go:build linux

package node

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// scrape returns the agent's metrics.
func scrape(t testing.TB) []byte {
	response, err := http.Get("http://127.0.0.1:9394/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return text
}

// value returns that of the first series that starts with the pattern, or -1.
func value(metrics []byte, pattern string) float64 {
	match := regexp.MustCompile(`(?m)^` + pattern + `.* (\S+)$`).FindSubmatch(metrics)
	if match == nil {
		return -1
	}
	number, _ := strconv.ParseFloat(string(match[1]), 64)
	return number
}

func TestAProcessOnAMIGInstanceIsTracedToItsContainer(t *testing.T) {
	n := theNode(t)
	agent := n.startAgent(t, "--fake-card", "A100", "--fake-count", "1", "--fake-script", write(t, "script.yaml", []byte("steps: {mig: 3g.40gb}")))
	n.create(t, Pod("trainer", Want{}, Want{"nvidia.com/mig-3g.40gb": "1"}))
	pod := &n.awaitRunning(t)[0]
	id := parseSight(n.exec(t, pod, "b", look)).get("NVIDIA_VISIBLE_DEVICES")
	require.Regexp(t, `^MIG-[0-9a-f-]{36}$`, id)

	write(t, "script.yaml", fmt.Appendf(nil, "steps: {mig: 3g.40gb, processes: {pid: %d, memoryMiB: 300}}", n.pid(t, pod, "b")))
	labels := `\{container="b",device_uuid="` + id + `",.*pod="trainer"`
	agent.await(t, "the container's use is measured", func() bool { return value(scrape(t), "inlay_container_device_memory_used_bytes"+labels) == 300<<20 })
	require.EqualValues(t, 40<<30, value(scrape(t), "inlay_container_device_memory_limit_bytes"+labels))
}

// BenchmarkIdleAgent watches an agent with 64 devices and twenty pods for a minute, as Prometheus would.
func BenchmarkIdleAgent(b *testing.B) {
	const scrapes, interval = 4, 15 * time.Second
	n, f := theNode(b), families[1]
	agent := n.startAgent(b, "--fake-card", "MI300X", "--fake-count", "8", "--fake-script", write(b, "script.yaml", []byte("steps: {partitions: 8}")))
	f.awaitCards(b, n, agent, 64)
	n.create(b, f.pods(0, 20)...)
	n.awaitRunning(b)
	var resident []float64
	last := scrape(b)
	before := value(last, "process_cpu_seconds_total")
	for b.Loop() {
		for range scrapes {
			time.Sleep(interval)
			last = scrape(b)
			resident = append(resident, value(last, "process_resident_memory_bytes"))
		}
	}
	b.ReportMetric(slices.Max(resident)/(1<<20), "MiB-resident")
	b.ReportMetric(100*(value(last, "process_cpu_seconds_total")-before)/b.Elapsed().Seconds(), "%-of-a-core")
}
