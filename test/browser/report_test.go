package browser

import (
	"image/color"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

var blue, vermilion = color.RGBA{0x00, 0x72, 0xb2, 0xff}, color.RGBA{0xd5, 0x5e, 0x00, 0xff}

// checkReport runs inlayctl among files, for a report on two entrants, and returns its page.
func checkReport(t *testing.T, files map[string]string, title, headings string, args ...string) *tab {
	t.Helper()
	browser, folder := chromium(t), t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	command := exec.CommandContext(t.Context(), filepath.Join(os.Getenv("INLAY_BIN"), "inlayctl"), append(args, "--report", "report.html")...)
	command.Dir = folder
	output, err := command.CombinedOutput()
	require.NoError(t, err, string(output))

	b := visit(t, browser, "file://"+filepath.Join(folder, "report.html"), desktop)
	require.Contains(t, b.text("h1"), title)
	require.Equal(t, headings, b.text("h2"))
	require.Zero(t, b.count("[src], [href]"), "the page needs another file")
	require.Equal(t, 2*(b.count("section")-b.count(".bars")), b.count("polyline"), "each chart has a line for each entrant")
	for _, points := range eval[[]string](b, `Array.from(document.querySelectorAll("polyline"), (line) => line.getAttribute("points"))`) {
		require.Regexp(t, `^(\d+\.\d,\d+\.\d ?){20,400}$`, points)
	}
	drawn := b.look(t.Name())
	require.Greater(t, min(drawn[blue], drawn[vermilion]), 500)
	return b
}

func TestABenchmarksReport(t *testing.T) {
	files := map[string]string{"p.yaml": "nodes: [{count: 50, card: A100}]\npods: [{count: 300, vendor: nvidia, cardMemoryMiB: 8192}]"}
	b := checkReport(t, files, "Inlay benchmark: p", "Throughput|Latency|Pods bound|Wait for a node",
		"bench", "--profile", "p.yaml", "--engine", "memory", "--against", "bind-only", "--rounds", "1")
	require.Regexp(t, `^inlay\|300\|.*\|0\|bind-only\|300\|.*\|0$`, b.text("tbody"))
	require.Regexp(t, `^Throughput: inlay is at \d+\.\d+ times bind-only \(\d+ pods/s against \d+ pods/s\)\.$`, b.text("#findings"))
	require.NotContains(t, b.text("body"), " ms")
}

func TestAPackingsReport(t *testing.T) {
	const name = `<img src=x>&amp;.csv`
	files := map[string]string{
		"nodes.csv": "sn,cpu_milli,memory_mib,gpu\na,64000,262144,8\nb,64000,262144,8\nc,64000,262144,4\n",
		name:        "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,100,1,1,600\nb,100,1,1,300\nc,100,1,2,1000\nd,100,1,1,450\n",
	}
	b := checkReport(t, files, name, "GPU allocated|Throughput|Allocation|Lost to packing|Latency",
		"pack", "--nodes", "nodes.csv", "--pods", name, "--policy", "pack,random")
	require.Regexp(t, `^pack\|\d\d\.\d\d%\|.* ms\|0\|random\|`, b.text("tbody"))
}

func TestAReplaysReport(t *testing.T) {
	files := map[string]string{
		"nodes.csv": "sn,cpu_milli,memory_mib,gpu\na,1000,1024,8\n",
		"jobs.csv":  "job,team,submit_s,duration_s,pods,gpus_per_pod\na,<img src=x>,0,50,1,4\nb,ml,10,20,2,4\nc,ml,20,10,1,1\nd,ml,100,10,1,1\n",
	}
	b := checkReport(t, files, "Inlay replay: jobs.csv", "GPU allocated|Mean wait|Longest wait|Allocation|Jobs waiting|By job size|By team",
		"replay", "--nodes", "nodes.csv", "--jobs", "jobs.csv", "--queue", "greedy,fifo")
	require.Regexp(t, `^greedy\|46\.25%\|4 of 4\|10\.0 s\|.*\|5-8\|fifo\|.*\|<img src=x>\|greedy\|`, b.text("tbody"))
	require.Contains(t, b.text("#findings"), "GPU allocated: greedy and fifo tie, at 46.25%.|Mean wait: greedy is at 0.44 times fifo (10.0 s against 22.5 s).")
	require.NotRegexp(t, `\d (min|h|d)\b|hours since`, b.text("body"))

	// Only the last of two lines that coincide would show, if they did not take turns.
	eval[bool](b, `(() => {
		const chart = document.querySelector("svg[role=img]");
		for (const [selector, name] of [["polyline", "points"], [".tie", "d"]]) {
			const [first, second] = chart.querySelectorAll(selector);
			second.setAttribute(name, first.getAttribute(name));
		}
		document.body.style.visibility = "hidden";
		for (const shown of [chart, document.querySelector("pattern").parentElement]) shown.style.visibility = "visible";
		return true;
	})()`)
	drawn := b.look("tied")
	require.Greater(t, min(drawn[blue], drawn[vermilion]), 100)
}
