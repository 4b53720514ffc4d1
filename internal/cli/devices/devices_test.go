package devices

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
)

// A row is what a user's script would decode.
type row struct {
	ID, Vendor, Model, Address, Fault string
	MemoryMiB, ComputeUnits, NUMA     *int
	Healthy                           bool
	Partition                         struct{ Index int }
	Links                             map[string]string
	Files                             []string
}

func execute(ctx context.Context, stdout, stderr io.Writer, args ...string) error {
	command := NewCommand()
	command.SetArgs(args)
	command.SetOut(stdout)
	command.SetErr(stderr)
	command.SilenceErrors, command.SilenceUsage = true, true
	return command.ExecuteContext(ctx)
}

func output(t *testing.T, args ...string) string {
	t.Helper()
	var stdout strings.Builder
	require.NoError(t, execute(t.Context(), &stdout, io.Discard, append(args, "--driver-timeout=1m")...))
	return stdout.String()
}

func decode(t *testing.T, text string) (rows []row) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &rows))
	return rows
}

// The figures are those published with the captures.
func TestCapturesFromRealMachines(t *testing.T) {
	for _, c := range []struct {
		name, model string
		// cards is in KFD's order: four on the first CPU, then four on the second.
		cards                        string
		partitions, last             int
		units, minorStride           int
		hive, linksOnCard, linksAway int
		firstCardMiB                 []int
	}{
		{"mi210-xgmi", "MI210", "0000:63 0000:43 0000:03 0000:26 0000:e3 0000:c3 0000:83 0000:a3", 1, 1, 104, 1, 4, 0, 24, nil},
		{"mi300x-cpx", "MI300X", "0000:05 0000:27 0000:47 0000:65 0000:85 0000:a7 0000:c7 0000:e5", 8, 7, 38, 8, 8, 434, 3472, nil},
		{"mi308x-cpx", "MI308X", "0000:0a 0000:80 0000:a4 0000:c8 0001:0b 0001:81 0001:a5 0001:c9", 4, 4, 20, 8, 8, 96, 896,
			[]int{51539607552 >> 20, 51539607552 >> 20, 51539607552 >> 20, 51522830336 >> 20}},
	} {
		t.Run(c.name, func(t *testing.T) {
			rows := decode(t, output(t, "--backend=amd", "--amd-library=none", "--json", "--sysfs-root", hwtest.Capture(t, c.name).Root))
			cardOf, partitions := map[string]int{}, make([]int, 8)
			for _, r := range rows {
				card := slices.Index(strings.Fields(c.cards), strings.TrimSuffix(r.Address, ":00.0"))
				require.GreaterOrEqual(t, card, 0, r.Address)
				require.NotContains(t, cardOf, r.ID)
				require.Equal(t, partitions[card], r.Partition.Index)
				require.True(t, r.Healthy)
				require.Equal(t, "AMD", r.Vendor)
				require.Equal(t, "AMD Instinct "+c.model, r.Model)
				require.Equal(t, &c.units, r.ComputeUnits)
				require.Equal(t, new(card/4), r.NUMA)
				require.Equal(t, []string{fmt.Sprint("/dev/dri/renderD", 128+card*c.minorStride+r.Partition.Index)}, r.Files)
				if c.firstCardMiB == nil {
					require.Nil(t, r.MemoryMiB)
				} else if card == 0 {
					require.Equal(t, &c.firstCardMiB[r.Partition.Index], r.MemoryMiB)
				}
				cardOf[r.ID] = card
				partitions[card]++
			}
			require.Equal(t, append(slices.Repeat([]int{c.partitions}, 7), c.last), partitions)
			onCard := map[bool]int{}
			for _, r := range rows {
				for peer, link := range r.Links {
					require.Contains(t, cardOf, peer)
					require.Equal(t, "xgmi", link)
					require.Equal(t, cardOf[r.ID]/c.hive, cardOf[peer]/c.hive)
					onCard[cardOf[r.ID] == cardOf[peer]]++
				}
			}
			require.Equal(t, []int{c.linksOnCard, c.linksAway}, []int{onCard[true], onCard[false]})
		})
	}
}

func TestUnknownIsNotZero(t *testing.T) {
	tree := hwtest.NewTree(t)
	tree.AddCard(0, "MI210")
	tree.AddCard(1, "MI210")
	tree.Write(hwtest.Folder(1), "ras/umc_err_count", "ue: 2")
	tree.Write(hwtest.Node(2, 0), "properties", "simd_count 4\nvendor_id 4098\nlocation_id 65280")
	args := []string{"--backend=amd", "--amd-library=none", "--sysfs-root", tree.Root}
	require.Equal(t, `#  ID                    MODEL               PARTITION  MEMORY     UNITS    NUMA     LINKS   USED     BUSY     TEMP     POWER    PROCESSES  HEALTH
0  AMD-f000000000000000  AMD Instinct MI210  -          65520 MiB  104      0        xgmi 1  0 MiB    0%       35 C     50 W     0          healthy
1  AMD-f000000000000001  AMD Instinct MI210  -          65520 MiB  104      0        xgmi 0  0 MiB    0%       35 C     50 W     0          unhealthy: uncorrected memory errors: 2
2  AMD-0000-ff-00.0      AMD                 -          unknown    unknown  unknown  -       unknown  unknown  unknown  unknown  unknown    healthy

AMD: driver unknown, read through sysfs
`, output(t, args...))

	var records []json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(output(t, append(args, "--json")...)), &records))
	require.JSONEq(t, `{"id": "AMD-f000000000000000", "vendor": "AMD", "model": "AMD Instinct MI210", "memoryMiB": 65520, "computeUnits": 104,
		"numa": 0, "healthy": true, "index": 0, "address": "0000:a0:00.0", "architecture": "gfx942", "links": {"AMD-f000000000000001": "xgmi"},
		"files": ["/dev/dri/card1", "/dev/dri/renderD128"], "source": "sysfs",
		"memoryUsedMiB": 0, "utilization": 0, "celsius": 35, "watts": 50, "uncorrectedErrors": 0, "processes": []}`, string(records[0]))
	require.JSONEq(t, `{"id": "AMD-0000-ff-00.0", "vendor": "AMD", "model": "AMD", "memoryMiB": null, "computeUnits": null,
		"numa": null, "healthy": true, "index": 2, "address": "0000:ff:00.0", "links": {}, "source": "sysfs",
		"memoryUsedMiB": null, "utilization": null, "celsius": null, "watts": null, "uncorrectedErrors": null, "processes": null}`, string(records[2]))
}

func TestTheTableNamesPartitionsAndRunsOfPeers(t *testing.T) {
	tree := hwtest.NewTree(t)
	tree.Write(".", "script", "steps: {cards: 1, partitions: 4}")
	require.Regexp(t, `\n2 +AMD-\w+-p1 +AMD Instinct MI300X +QPX/NPS1 +49148 MiB +76 +0 +xgmi 0-1,3-5 `,
		output(t, "--backend=fake", "--fake-card=MI300X", "--fake-count=3", "--fake-script", filepath.Join(tree.Root, "script")))
}

func TestWatchPrintsChangesAndOutlastsABadScript(t *testing.T) {
	tree := hwtest.NewTree(t)
	tree.Write(".", "script", "version: 1")
	reader, writer := io.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		writer.CloseWithError(execute(ctx, writer, writer, "--backend=fake", "--json", "--watch", "--interval=10ms", "--fake-script", filepath.Join(tree.Root, "script")))
	}()
	lines := bufio.NewScanner(reader)
	next := func() string {
		require.True(t, lines.Scan(), lines.Err())
		return lines.Text()
	}
	require.True(t, decode(t, next())[3].Healthy)
	tree.Write(".", "script", "steps: {fault: fire}")
	require.Regexp(t, `^warning: .*script line 1: fault "fire" is unknown`, next())
	tree.Write(".", "script", "steps: {cards: 3, fault: lost, after: 50ms}")
	card := decode(t, next())[3]
	if card.Healthy {
		// The card went between the reading of its health and that of its use, and the next look tells all.
		card = decode(t, next())[3]
	}
	require.Equal(t, "the card is gone from the bus", card.Fault)
	cancel()
	require.False(t, lines.Scan())
	require.NoError(t, lines.Err())
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"--backend=intel":                       `backend "intel" is unknown; use auto, amd, dcu, nvidia or fake`,
		"--sysfs-root=/nowhere":                 `--sysfs-root "/nowhere" is not a folder`,
		"--watch --interval=0":                  "--interval is 0s; use at least 10ms",
		"--driver-timeout=-1s":                  "--driver-timeout is -1s",
		"--backend=fake --fake-card=MI9":        `--fake-card: card "MI9" is not in the catalogue`,
		"--backend=fake --fake-count=65":        "--fake-count is 65; use 1 to 64",
		"--backend=fake --fake-script=/nowhere": "--fake-script: ",
	} {
		var stdout strings.Builder
		require.ErrorContains(t, execute(t.Context(), &stdout, io.Discard, strings.Fields(args)...), want)
		require.Empty(t, stdout.String())
	}
}
