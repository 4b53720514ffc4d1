// Package plugincmd is "inlayctl plugin": it starts, builds, checks and publishes plugins.
package plugincmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/internal/cli/plugincmd/check"
	"github.com/inlay-scheduler/inlay/internal/wasm/oci"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
	"github.com/inlay-scheduler/inlay/internal/wasm/sandbox"
)

// Command returns "plugin" with its subcommands.
func Command() *cobra.Command {
	command := &cobra.Command{
		Use: "plugin", Short: "Start, build, check and publish a plugin", Args: cobra.NoArgs,
		// Without a Run, cobra answers an unknown subcommand with help and success.
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(newCommand(), buildCommand(), checkCommand(), pushCommand())
	return command
}

// arguments wants as many as the command's usage names.
func arguments(command *cobra.Command, args []string) error {
	if len(args) != strings.Count(command.Use, " ") {
		return fmt.Errorf("usage: %s", command.UseLine())
	}
	return nil
}

func newCommand() *cobra.Command {
	var lang, role string
	command := &cobra.Command{
		Use: "new DIR", Short: "Start a plugin, with a test and its own copy of the SDK", Args: arguments,
		RunE: func(command *cobra.Command, args []string) error {
			if err := scaffold(args[0], lang, role); err != nil {
				return err
			}
			l := languages[lang]
			fmt.Fprintf(command.OutOrStdout(), "Wrote the %s plugin %s. Edit %s, then run these in its folder:\n\n  %s\n  inlayctl plugin build . -o %[2]s.wasm\n  inlayctl plugin check %[2]s.wasm\n",
				role, nameFor(args[0]), filepath.Join(args[0], l.source), l.test)
			return nil
		},
	}
	command.Flags().StringVar(&lang, "lang", "go", "go or rust")
	command.Flags().StringVar(&role, "role", "score", "one of "+strings.Join(roles(), ", "))
	return command
}

func buildCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use: "build DIR", Short: "Compile a Go or Rust plugin into a module", Args: arguments,
		RunE: func(command *cobra.Command, args []string) error {
			file := cmp.Or(output, nameFor(args[0])+".wasm")
			if err := build(command.Context(), args[0], file, command.ErrOrStderr()); err != nil {
				return err
			}
			fmt.Fprintf(command.OutOrStdout(), "Wrote %s\n", file)
			return nil
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "", "the module's file (default: the folder's name with .wasm)")
	return command
}

func checkCommand() *cobra.Command {
	var (
		options    check.Options
		configFile string
		asJSON     bool
	)
	command := &cobra.Command{
		Use: "check FILE", Short: "Test a module against the contract, and measure it", Args: arguments,
		RunE: func(command *cobra.Command, args []string) (err error) {
			if configFile != "" {
				if options.Config, err = pluginfile.ReadConfig(configFile); err != nil {
					return err
				}
			}
			options.Log = command.ErrOrStderr()
			return withModule(command.Context(), args[0], func(runtime *sandbox.Runtime, wasm []byte) error {
				report, err := check.Run(command.Context(), runtime, wasm, options)
				if err != nil {
					return err
				}
				return cmp.Or(show(command.OutOrStdout(), report, asJSON), report.Err())
			})
		},
	}
	command.Flags().StringVar(&configFile, "config", "", "the plugin's configuration, a file of JSON or YAML")
	command.Flags().StringArrayVar(&options.Values, "value", nil, "a further value to try in the labels and annotations that the plugin reads; repeatable")
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON document")
	return command
}

func show(out io.Writer, report *check.Report, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(report)
	}
	return report.Print(out)
}

func pushCommand() *cobra.Command {
	var request oci.Request
	command := &cobra.Command{
		Use: "push FILE HOST/REPOSITORY[:TAG]", Short: "Upload a module, and print the image name for a Plugin resource", Args: arguments,
		Long: `Upload a module as an OCI artifact, and print its name pinned by digest. It uses the logins of "docker login".`,
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			request.Reference = args[1]
			var wasm []byte
			err := withModule(ctx, args[0], func(runtime *sandbox.Runtime, read []byte) error {
				wasm = read
				module, err := runtime.Compile(ctx, wasm)
				if err != nil {
					return err
				}
				instance, err := module.Instantiate(ctx, func(string) {})
				if err == nil {
					instance.Close()
				}
				return err
			})
			if err != nil {
				return err
			}
			pinned, err := oci.Push(ctx, request, wasm)
			if err == nil {
				_, err = fmt.Fprintln(command.OutOrStdout(), pinned)
			}
			return err
		},
	}
	command.Flags().BoolVar(&request.PlainHTTP, "plain-http", false, "reach the registry without TLS")
	return command
}

func withModule(ctx context.Context, path string, use func(*sandbox.Runtime, []byte) error) error {
	wasm, err := sandbox.ReadModule(path)
	if err != nil {
		return err
	}
	runtime, err := sandbox.NewRuntime(ctx, sandbox.Options{CacheDir: sandbox.UserCacheDir(ctx)})
	if err != nil {
		return err
	}
	defer runtime.Close(ctx)
	if err := use(runtime, wasm); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
