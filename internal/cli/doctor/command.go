package doctor

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/inlay-scheduler/inlay/internal/cli"
)

// NewCommand returns "doctor".
func NewCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say what will not work in a cluster, before or after the install, and what to set",
		Args:  cobra.NoArgs,
	}
	flags := command.Flags()
	rules := cli.Kubeconfig(flags)
	kubeContext := flags.String("context", "", "the kubeconfig's context (default its current one)")
	asJSON := flags.Bool("json", false, "print one JSON document")
	namespace := flags.StringP("namespace", "n", "", "Inlay's namespace (default where it is installed, or "+defaultNamespace+")")
	selector := flags.String("node-selector", "", "the nodes whose cards are to be Inlay's (default as installed)")
	timeout := flags.Duration("request-timeout", 30*time.Second, "how long to wait for each answer of the API server")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		options := Options{Namespace: *namespace}
		if *namespace != "" && len(validation.IsDNS1123Label(*namespace)) > 0 {
			return fmt.Errorf("--namespace is %.80q, which is not the name of a namespace", *namespace)
		}
		if flags.Changed("node-selector") {
			if options.Nodes, err = labels.Parse(*selector); err != nil {
				return fmt.Errorf("--node-selector: %w", err)
			}
		}
		config, err := cli.ConnectionIn(rules, *kubeContext)
		if err != nil {
			return err
		}
		config.Timeout = *timeout
		return run(command.Context(), config, options, command.OutOrStdout(), *asJSON)
	}
	return command
}

func run(ctx context.Context, config *rest.Config, options Options, out io.Writer, asJSON bool) error {
	config.QPS, config.ContentType, config.WarningHandler = -1, runtime.ContentTypeProtobuf, rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	custom, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	report := Examine(ctx, client, custom, options)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case asJSON:
		err = cli.WriteJSON(out, report)
	default:
		_, err = io.WriteString(out, report.String())
	}
	if failed := report.failed(); err == nil && len(failed) > 0 {
		return fmt.Errorf("%d of %d checks failed: %s", len(failed), len(report.Checks), strings.Join(failed, ", "))
	}
	return err
}
