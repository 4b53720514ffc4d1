package browser

import (
	"image/color"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var blue, vermilion = color.RGBA{0x00, 0x72, 0xb2, 0xff}, color.RGBA{0xd5, 0x5e, 0x00, 0xff}

// colours counts a screenshot's pixels.
func colours(t *testing.T, screenshot string) map[color.Color]int {
	t.Helper()
	file, err := os.Open(screenshot)
	require.NoError(t, err)
	defer file.Close()
	picture, err := png.Decode(file)
	require.NoError(t, err)
	counts := map[color.Color]int{}
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			counts[color.RGBAModel.Convert(picture.At(x, y))]++
		}
	}
	return counts
}

// checkReport runs inlayctl among files, for a report on two entrants, and returns the text of its table.
func checkReport(t *testing.T, files map[string]string, title, headings string, args ...string) string {
	t.Helper()
	browser, folder := chromium(t), t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	command := exec.CommandContext(t.Context(), filepath.Join(os.Getenv("INLAY_BIN"), "inlayctl"), append(args, "--report", "report.html")...)
	command.Dir = folder
	output, err := command.CombinedOutput()
	require.NoError(t, err, string(output))

	page, screenshot := visit(t, browser, "file://"+filepath.Join(folder, "report.html"))
	require.Contains(t, text(page, "h1"), title)
	require.Equal(t, headings, text(page, "h2"))
	var classes []string
	for n := range page.Descendants() {
		classes = append(classes, attribute(n, "class"))
		require.Empty(t, attribute(n, "src")+attribute(n, "href"), "the page needs another file")
	}
	require.Len(t, find(page, "polyline"), 2*len(find(page, "section"))-2*strings.Count(strings.Join(classes, " "), "bars"), "each chart has a line for each entrant")
	for _, line := range find(page, "polyline") {
		require.Regexp(t, `^(\d+\.\d,\d+\.\d ?){20,400}$`, attribute(line, "points"))
	}
	drawn := colours(t, screenshot)
	require.Greater(t, min(drawn[blue], drawn[vermilion]), 500)
	return text(page, "tbody")
}

func TestABenchmarksReport(t *testing.T) {
	files := map[string]string{"p.yaml": "nodes: [{count: 50, card: A100}]\npods: [{count: 300, vendor: nvidia, cardMemoryMiB: 8192}]"}
	table := checkReport(t, files, "Inlay benchmark: p", "Throughput|Latency|Pods bound|Wait for a node",
		"bench", "--profile", "p.yaml", "--engine", "memory", "--against", "bind-only", "--rounds", "1")
	require.Regexp(t, `^inlay\|300\|.*\|0\|bind-only\|300\|.*\|0$`, table)
}

func TestAPackingsReport(t *testing.T) {
	const name = `<img src=x>&amp;.csv`
	files := map[string]string{
		"nodes.csv": "sn,cpu_milli,memory_mib,gpu\na,64000,262144,8\nb,64000,262144,8\nc,64000,262144,4\n",
		name:        "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,100,1,1,600\nb,100,1,1,300\nc,100,1,2,1000\nd,100,1,1,450\n",
	}
	table := checkReport(t, files, name, "GPU allocated|Throughput|Allocation|Lost to packing|Latency",
		"pack", "--nodes", "nodes.csv", "--pods", name, "--policy", "pack,random")
	require.Regexp(t, `^pack\|\d\d\.\d\d%\|.* ms\|0\|random\|`, table)
}

func TestAReplaysReport(t *testing.T) {
	files := map[string]string{
		"nodes.csv": "sn,cpu_milli,memory_mib,gpu\na,1000,1024,8\n",
		"jobs.csv":  "job,team,submit_s,duration_s,pods,gpus_per_pod\na,<img src=x>,0,50,1,4\nb,ml,10,20,2,4\nc,ml,20,10,1,1\nd,ml,100,10,1,1\n",
	}
	tables := checkReport(t, files, "Inlay replay: jobs.csv", "GPU allocated|Mean wait|Longest wait|Allocation|Jobs waiting|By job size|By team",
		"replay", "--nodes", "nodes.csv", "--jobs", "jobs.csv", "--queue", "greedy,fifo")
	require.Regexp(t, `^greedy\|46\.25%\|4 of 4\|10 s\|.*\|5-8\|fifo\|.*\|<img src=x>\|greedy\|`, tables)
}
