// Package devices is the command `inlay devices`.
package devices

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/node/backends"
)

const minInterval = 10 * time.Millisecond

type options struct {
	backend     backends.Options
	json, watch bool
	interval    time.Duration
}

// NewCommand returns the command.
func NewCommand() *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:   "devices",
		Short: "List this machine's accelerators, their health and their load",
		Example: `  inlay devices
  inlay devices --backend amd --json
  inlay devices --backend fake --fake-card H100 --watch`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return o.run(command.Context(), command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	o.backend.AddFlags(flags)
	flags.BoolVar(&o.json, "json", false, "print a JSON array, with null for what is unknown")
	flags.BoolVarP(&o.watch, "watch", "w", false, "print again whenever something changes, until interrupted; with --json, one array a line")
	flags.DurationVar(&o.interval, "interval", 2*time.Second, "how often --watch looks")
	return command
}

func (o options) run(ctx context.Context, stdout, stderr io.Writer) error {
	if o.interval < minInterval {
		return fmt.Errorf("--interval is %v; use at least %v", o.interval, minInterval)
	}
	o.backend.Warn = func(err error) { _, _ = fmt.Fprintln(stderr, "warning:", err) }
	backend, err := o.backend.Open(ctx)
	if err != nil {
		return err
	}
	defer backend.Close()
	if o.watch {
		return o.follow(ctx, backend, stdout)
	}
	text, err := o.look(ctx, backend)
	if err != nil {
		return err
	}
	_, err = io.WriteString(stdout, text)
	return err
}

// follow outlasts errors, such as a fake script that is saved half written.
func (o options) follow(ctx context.Context, backend backends.Backend, stdout io.Writer) error {
	ticker := time.NewTicker(o.interval)
	defer ticker.Stop()
	var shown, warned string
	for ctx.Err() == nil {
		text, err := o.look(ctx, backend)
		switch {
		case err == nil && text != shown:
			shown, warned = text, ""
			if !o.json {
				text = time.Now().Format(time.DateTime) + "\n" + text + "\n"
			}
			if _, err := io.WriteString(stdout, text); err != nil {
				return err
			}
		case err != nil && ctx.Err() == nil && err.Error() != warned:
			warned = err.Error()
			o.backend.Warn(err)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	return nil
}

func (o options) look(ctx context.Context, backend backends.Backend) (string, error) {
	devices, err := backend.Devices(ctx)
	if err != nil {
		return "", err
	}
	var usage map[string]hal.Usage
	if usage, err = backend.Usage(ctx); err != nil {
		return "", err
	}
	if o.json {
		return encode(devices, usage, !o.watch)
	}
	return table(devices, usage), nil
}
