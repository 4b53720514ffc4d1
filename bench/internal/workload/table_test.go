package workload

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWordsForNoValueAreEmptyCells(t *testing.T) {
	const header = "gpu_spec,name,cpu_milli,memory_mib,num_gpu,gpu_milli,qos,quota,priority,creation_time,scheduled_time,deletion_time\n"
	for _, word := range []string{"NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "None", `\N`, "-"} {
		timeline, err := timelineOf(t, header+strings.ReplaceAll("?,?,1,1,1,500,?,?,?,10,?,?\n", "?", word))
		require.NoError(t, err, word)
		require.Equal(t, []TracePod{{word, 1, 1, 1, 500, ""}}, timeline.Pods, "a name is never empty")
		require.Equal(t, []Life{{Pods: 1, Arrives: 10, RunsFor: Never, Leaves: Never}}, timeline.Lives)
	}
	timeline, err := parseTimeline("f", []byte(timedHeader+"p,1,1,0,0,,NA,,1,,\n"), Tenancy{Quotas: map[string]bool{"na": true}})
	require.NoError(t, err)
	require.Equal(t, "na", timeline.Lives[0].Quota)

	_, err = parsePods("f", []byte(podsCSV+"p3,NA,1,0,0,\n"))
	require.ErrorContains(t, err, `line 4: cpu_milli is "NA"`)
	_, err = timelineOf(t, header+"#REF!,p,1,1,1,500,,,,10,,\n")
	require.ErrorContains(t, err, `line 2: gpu_spec is "#REF!", which is a spreadsheet's error`)
}

func TestRsRoundNumbersAreExact(t *testing.T) {
	pods, err := parsePods("f", []byte(podsCSV+"p3,1e+05,1.2e+07,0,0,NA\n"))
	require.NoError(t, err)
	require.Equal(t, TracePod{"p3", 100_000, 12_000_000, 0, 0, ""}, pods[2])
	_, err = parsePods("f", []byte(podsCSV+"p3,1,1.25373e+07,0,0,\n"))
	require.ErrorContains(t, err, "may have rounded")
}

func TestAnotherEncodingMattersOnlyInWhatIsRead(t *testing.T) {
	const gbk = "\xd1\xb5\xc1\xb7"
	nodes := write(t, "nodes.csv", gbk+"\n"+nodesCSV)
	_, err := LoadTrace(nodes, write(t, "pods.csv", podsCSV))
	require.NoError(t, err)
	_, err = LoadTrace(nodes, write(t, "pods.csv", podsCSV+gbk+",1,1,0,0,\n"))
	require.ErrorContains(t, err, "pods.csv line 4: name: ")
	require.ErrorContains(t, err, "save the file as UTF-8")
	_, err = LoadProfile(write(t, "p.yaml", "seed: 1 # "+gbk))
	require.NoError(t, err)
	_, err = LoadProfile(write(t, "p.yaml", "pods:\n  models: "+gbk))
	require.ErrorContains(t, err, "p.yaml line 2: ")
	require.ErrorContains(t, err, "save the file as UTF-8")
}

func TestCommentedRowsDoNotCount(t *testing.T) {
	header, rows, _ := strings.Cut(podsCSV, "\n")
	for name, text := range map[string]string{
		"rows":                      podsCSV + "#p3,1,1,0,0,\n  # p4,1,1,0,0,\n#\"p5\",1,1,0,0,\n",
		"a note with a quote":       header + "\n# a 19\" rack\n" + rows,
		"a note from a spreadsheet": podsCSV + "\"# old, and gone\",,,,,\n",
		"an earlier header":         "#name,memory_mib,cpu_milli,num_gpu,gpu_milli,gpu_spec\n" + podsCSV,
		"NumPy's header":            "# " + podsCSV,
	} {
		pods, err := parsePods("f", []byte(text))
		require.NoError(t, err, name)
		require.Equal(t, []TracePod{{"p1", 6000, 12288, 1, 460, "T4|A10"}, {"p2", 1000, 0, 0, 0, ""}}, pods, name)
	}
	pods, err := parsePods("f", []byte(header+"\n\"#1\n#2\",1,1,0,0,\n"))
	require.NoError(t, err)
	require.Equal(t, "#1\n#2", pods[0].Name)
	_, err = parsePods("f", []byte(header+"\n#1,1,1,0,0,\n"))
	require.ErrorContains(t, err, "only lines that start with #")
	_, err = parsePods("f", []byte(header+"\n\"a\nb\",1,1,0,0,\n# c\n\nd,x,1,0,0,\n"))
	require.ErrorContains(t, err, "line 6: cpu_milli")
}

func TestALastRowThatIsCutShortIsRefused(t *testing.T) {
	const first, last = "a,1,1,0,0,LS,,,10,15,40\n", "b,1,1,0,0,LS,,,100,150,400"
	for end := 1; end < len(last); end++ {
		_, err := timelineOf(t, timedHeader+first+last[:end])
		require.ErrorContains(t, err, "line 3: ", last[:end])
	}
	for _, cut := range []string{"b,1,1,0,0,LS,,,100", "b,1,1,0,0,LS,,,100,150\n", "b,1,1,0,0,LS,,,100,150,"} {
		_, err := timelineOf(t, timedHeader+first+cut)
		require.ErrorContains(t, err, "cut short", cut)
	}
	for _, whole := range []string{first + last, first + "b,1,1,0,0,LS,,,100,150,\n", "a,1,1,0,0,LS,,,10,15\nb,1,1,0,0,LS,,,100\n"} {
		_, err := timelineOf(t, timedHeader+whole)
		require.NoError(t, err, whole)
	}
	_, err := parseNodes("f", []byte(nodesCSV+"n2,64000,262144,0\n"))
	require.NoError(t, err, "people leave out a model")
	_, err = parseNodes("f", []byte(nodesCSV+"n2,64000,262144,1"))
	require.ErrorContains(t, err, "cut short")
}

func TestALongRowIsRefusedBeforeItIsSplit(t *testing.T) {
	commas := strings.Repeat(",", 50<<20)
	for want, text := range map[string]string{
		"line 1": commas,
		"line 4": podsCSV + commas,
		"line 5": podsCSV + "\n" + strings.Repeat("\"\n\""+commas[:1<<10], 50<<10),
	} {
		data := []byte(text)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := parsePods("f", data)
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, want+": the row is longer than the limit of 256 KiB")
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2*len(data)))
	}
}
