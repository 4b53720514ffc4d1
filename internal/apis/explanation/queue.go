package explanation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/inlay-scheduler/inlay/internal/cli"
)

// NewQueueCommand returns "queue".
func NewQueueCommand() *cobra.Command {
	command := &cobra.Command{Use: "queue", Short: "List the waiting workloads, first in line first", Args: cobra.NoArgs}
	flags := command.Flags()
	a := NewAsker(flags, 30*time.Second)
	flags.StringVarP(&a.namespace, "namespace", "n", "", "list only this namespace (default all, or as for kubectl if you may not list all pods)")
	asJSON := flags.Bool("json", false, "print one JSON document")
	command.RunE = func(command *cobra.Command, _ []string) error {
		all := a.namespace == ""
		if _, err := a.Connect(); err != nil {
			return err
		}
		queue, err := a.Queue(command.Context(), all)
		if all && apierrors.IsForbidden(err) {
			if queue, err = a.Queue(command.Context(), false); err == nil {
				fmt.Fprintf(command.ErrOrStderr(), "Note: you may not list the pods of all namespaces, so this is namespace %s; name another with -n\n", a.namespace)
			}
		}
		switch {
		case err != nil:
			return err
		case *asJSON:
			return cli.WriteJSON(command.OutOrStdout(), queue)
		}
		return queue.write(command.OutOrStdout(), time.Now())
	}
	return command
}

// Queue returns the waiting workloads of all namespaces, or of the asker's.
func (a *Asker) Queue(ctx context.Context, all bool) (*Queue, error) {
	report, err := a.ask(ctx, a.namespace, Question{Queue: &QueueQuestion{AllNamespaces: all}})
	if err != nil {
		return nil, err
	} else if report.Queue == nil {
		return nil, errors.New("the scheduler did not list its queue: " + strings.Join(report.Notes, "; "))
	}
	return report.Queue, nil
}

func (q *Queue) write(out io.Writer, now time.Time) error {
	p := page{tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)}
	if len(q.Workloads) == 0 {
		p.row("No workload is waiting.")
		return p.Flush()
	}
	p.row("POSITION", "NAMESPACE", "NAME", "PODS", "CARDS", "QUOTA", "WAITED", "EXPECTED START", "REASON")
	for _, w := range q.Workloads {
		start := "unknown"
		if w.ExpectedStart != nil {
			start = "in " + duration.HumanDuration(max(0, w.ExpectedStart.Sub(now)))
		}
		if w.Summary != "" {
			w.Reason = w.Summary
			if w.PolicyReason != "" {
				w.Reason += " Queue policy: " + w.PolicyReason + "."
			}
		}
		if w.RoomKept {
			start += ", room kept"
		}
		p.row(strconv.Itoa(w.Position), w.Namespace, w.Name, strconv.Itoa(w.Pods), strconv.FormatFloat(float64(w.GPUMilli)/1000, 'f', -1, 64),
			w.Quota, duration.HumanDuration(time.Duration(w.WaitedSeconds)*time.Second), start, w.Reason)
	}
	if q.Omitted > 0 {
		p.row(fmt.Sprintf("%d more wait behind these, and do not fit in one answer; -n lists one namespace.", q.Omitted))
	}
	return p.Flush()
}
