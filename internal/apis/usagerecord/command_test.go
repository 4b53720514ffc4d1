package usagerecord

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var noon = time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)

func TestAPeriodBeginsWithItsFirstDay(t *testing.T) {
	for since, want := range map[string]string{"7d": "2026-03-03", "0d": "2026-03-10", "1h": "2026-03-10", "13h": "2026-03-09", "2026-01-31": "2026-01-31"} {
		r, err := newReport("quota", since, "", noon)
		require.NoError(t, err)
		require.Equal(t, want+"T00:00:00Z", r.Since.Format(time.RFC3339), since)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, says := range map[string]string{
		"--by team": `--by is "team"`, "--since 7": `--since is "7"`, "--since -1h": `--since is "-1h"`, "--since 1.5d": `--since is "1.5d"`,
		"--since 2026-02-30": "write a date", "--since 9999-01-01": "has not begun", "--since 1d --before 1d": "must be a later day",
		"--before soon": `--before is "soon"`, "--json --csv": "not both", "--timeout 0": "--timeout is 0s",
	} {
		command := NewCommand()
		command.SetArgs(append(strings.Fields(args), "--kubeconfig", t.TempDir()+"/absent"))
		command.SetOut(io.Discard)
		command.SetErr(io.Discard)
		require.ErrorContains(t, command.Execute(), says)
	}
}

func TestNamesStayText(t *testing.T) {
	r := report{By: "model", Since: noon, Rows: []total{{"=cmd,1", 1.5}, {"a\tb\x1b[2J", 0.25}}}
	var table, csv strings.Builder
	require.NoError(t, r.writeTable(&table))
	require.NoError(t, r.writeCSV(&csv))
	require.Equal(t, "MODEL     CARD-HOURS\n=cmd,1    1.500\na b [2J   0.250\n\n1.750 card-hours in all since the start of 2026-03-10, UTC.\n", table.String())
	require.Contains(t, csv.String(), "name,cardHours\n\"'=cmd,1\",1.500000\n")
}

func FuzzRows(f *testing.F) {
	f.Add(Encode([]Row{{Account{"q", "n", "m"}, 7}}))
	f.Add(Encode([]Row{{CardMicroseconds: -1}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		rows, err := (&Record{Spec: Spec{Version: Version, Data: data}}).Rows()
		if err != nil {
			require.Empty(t, rows)
			return
		}
		again, err := (&Record{Spec: Spec{Version: Version, Data: Encode(rows)}}).Rows()
		require.NoError(t, err)
		require.Equal(t, rows, again)
		for _, row := range rows {
			require.GreaterOrEqual(t, row.CardMicroseconds, int64(0))
		}
	})
}
