package usagerecord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
)

const reportVersion = 1

var groupings = map[string]func(Account) string{
	"quota":     func(a Account) string { return a.Quota },
	"namespace": func(a Account) string { return a.Namespace },
	"model":     func(a Account) string { return a.Model },
}

type report struct {
	Version int       `json:"version"`
	By      string    `json:"by"`
	Since   time.Time `json:"since"`
	// Before is zero for a report up to now.
	Before time.Time `json:"before,omitzero"`
	// Rows has the largest first.
	Rows []total `json:"rows"`
	// Notes say what the figures lack.
	Notes []string `json:"notes,omitempty"`
}

type total struct {
	Name      string  `json:"name"`
	CardHours float64 `json:"cardHours"`
}

// NewCommand returns "usage".
func NewCommand() *cobra.Command {
	command := &cobra.Command{Use: "usage", Short: "Report card-hours by quota, namespace or card model, or list the pods whose cards are idle", Args: cobra.NoArgs}
	flags := command.Flags()
	asker := explanation.NewAsker(flags, 5*time.Second)
	since := flags.String("since", "7d", "the first day to count, in UTC: a date such as 2026-01-31, or a time ago such as 7d or 36h")
	before := flags.String("before", "", "the first day not to count, written in the same way (default up to now)")
	by := flags.String("by", "quota", "what to sum by: quota, namespace or model")
	asJSON := flags.Bool("json", false, "print one JSON document")
	asCSV := flags.Bool("csv", false, "print CSV")
	idle := flags.String("idle", "", "list the pods whose cards have done no work for this long, such as 2h")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if *asJSON && *asCSV {
			return errors.New("give --json or --csv, not both")
		}
		if flags.Changed("idle") && slices.ContainsFunc([]string{"since", "before", "by"}, flags.Changed) {
			return errors.New("--idle lists the pods that are idle now, so it takes no --since, --before or --by")
		}
		var r printable
		if ctx := command.Context(); flags.Changed("idle") {
			r, err = idlePods(ctx, asker, *idle)
		} else {
			r, err = cardHours(ctx, asker, *by, *since, *before)
		}
		if err != nil {
			return err
		}
		for _, note := range r.notes() {
			fmt.Fprintln(command.ErrOrStderr(), "Note:", guest.PlainText(note, len(note)))
		}
		switch out := command.OutOrStdout(); {
		case *asJSON:
			return cli.WriteJSON(out, r)
		case *asCSV:
			return r.writeCSV(out)
		default:
			return r.writeTable(out)
		}
	}
	return command
}

type printable interface {
	notes() []string
	writeCSV(io.Writer) error
	writeTable(io.Writer) error
}

func (r *report) notes() []string { return r.Notes }

func cardHours(ctx context.Context, asker *explanation.Asker, by, since, before string) (*report, error) {
	now := time.Now()
	r, err := newReport(by, since, before, now)
	if err != nil {
		return nil, err
	}
	client, err := asker.Connect()
	if err != nil {
		return nil, err
	}
	if r.Before.IsZero() || r.Before.After(now.Add(-time.Hour)) {
		if err := asker.SaveUsage(ctx); err != nil {
			r.Notes = append(r.Notes, "these are the figures that were last saved, because "+err.Error())
		}
	}
	return r, r.read(ctx, Client{client})
}

func idlePods(ctx context.Context, asker *explanation.Asker, least string) (*idleReport, error) {
	r, err := newIdleReport(least)
	if err != nil {
		return nil, err
	}
	client, err := asker.Connect()
	if err != nil {
		return nil, err
	}
	return r, r.read(ctx, client, time.Now())
}

func newReport(by, since, before string, now time.Time) (r *report, err error) {
	if groupings[by] == nil {
		return nil, fmt.Errorf("--by is %.40q; write quota, namespace or model", by)
	}
	r = &report{Version: reportVersion, By: by, Rows: []total{}}
	if r.Since, err = parseDay("--since", since, now); err != nil {
		return nil, err
	}
	if r.Since.After(now) {
		return nil, fmt.Errorf("--since is %s, which has not begun in UTC", r.Since.Format(time.DateOnly))
	}
	if before == "" {
		return r, nil
	}
	if r.Before, err = parseDay("--before", before, now); err == nil && !r.Before.After(r.Since) {
		err = fmt.Errorf("--before is %s, but must be a later day than --since, %s", r.Before.Format(time.DateOnly), r.Since.Format(time.DateOnly))
	}
	return r, err
}

// parseDay returns the start of a day.
func parseDay(flag, text string, now time.Time) (time.Time, error) {
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return date, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return DayOf(now.Add(-ago)).Start(), nil
	}
	number, inDays := strings.CutSuffix(text, "d")
	if days, err := strconv.ParseUint(number, 10, 16); err == nil && inDays {
		return (DayOf(now) - Day(days)).Start(), nil
	}
	return time.Time{}, fmt.Errorf("%s is %.40q; write a date such as 2026-01-31, or a time ago such as 7d or 36h", flag, text)
}

func (r *report) read(ctx context.Context, client Client) error {
	const mostNamed = 5
	microseconds, nameOf, unreadable := map[string]float64{}, groupings[r.By], 0
	err := client.Days(ctx, DayOf(r.Since), func(record *Record, malformed error) {
		if !r.Before.IsZero() && record.Spec.Day >= DayOf(r.Before) {
			return
		}
		rows, err := record.Rows()
		if err = cmp.Or(malformed, err); err != nil {
			unreadable++
			if unreadable <= mostNamed {
				r.Notes = append(r.Notes, fmt.Sprintf("UsageRecord %s is left out: %.200s", record.Name, err))
			}
			return
		}
		for _, row := range rows {
			microseconds[nameOf(row.Account)] += float64(row.CardMicroseconds)
		}
	})
	if apierrors.IsNotFound(err) {
		return errors.New("no usage is saved, because the cluster lacks Inlay's UsageRecord CRD")
	} else if err != nil {
		return fmt.Errorf("reading the usage: %w", err)
	}
	if unreadable > mostNamed {
		r.Notes = append(r.Notes, fmt.Sprintf("%d more records are left out", unreadable-mostNamed))
	}
	for name, held := range microseconds {
		r.Rows = append(r.Rows, total{name, held / float64(time.Hour.Microseconds())})
	}
	slices.SortFunc(r.Rows, func(a, b total) int {
		return cmp.Or(cmp.Compare(b.CardHours, a.CardHours), cmp.Compare(a.Name, b.Name))
	})
	return nil
}

func (r *report) writeCSV(out io.Writer) error {
	rows := [][]string{{"name", "cardHours"}}
	for _, row := range r.Rows {
		rows = append(rows, []string{row.Name, strconv.FormatFloat(row.CardHours, 'f', 6, 64)})
	}
	return cli.WriteCSV(out, rows)
}

func (r *report) writeTable(out io.Writer) error {
	period := "since the start of " + r.Since.Format(time.DateOnly)
	if !r.Before.IsZero() {
		period += " and before " + r.Before.Format(time.DateOnly)
	}
	if len(r.Rows) == 0 {
		_, err := fmt.Fprintf(out, "No card time is recorded %s, UTC.\n", period)
		return err
	}
	table, sum := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0), 0.0
	fmt.Fprintf(table, "%s\tCARD-HOURS\n", strings.ToUpper(r.By))
	for _, row := range r.Rows {
		fmt.Fprintf(table, "%s\t%.3f\n", guest.PlainText(row.Name, len(row.Name)), row.CardHours)
		sum += row.CardHours
	}
	fmt.Fprintf(table, "\n%.3f card-hours in all %s, UTC.\n", sum, period)
	return table.Flush()
}
