package bench

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/bench/internal/snapshot"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

func snapshotCommand() *cobra.Command {
	var rules *clientcmd.ClientConfigLoadingRules
	var kubeContext, path string
	var annotations []string
	command := &cobra.Command{
		Use:   "snapshot",
		Short: "Save a cluster's nodes, cards, pods, quotas and priorities, for sim and bench to start from",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := snapshot.CheckTarget(path); err != nil {
				return err
			}
			client, custom, err := connectGently(rules, kubeContext)
			if err != nil {
				return err
			}
			var taken *snapshot.Snapshot
			err = writeWhole(path, 0o600, func(file io.Writer) (err error) {
				if taken, err = snapshot.Take(command.Context(), client, custom, annotations); err != nil {
					return err
				}
				return taken.Write(file)
			})
			if err != nil {
				return err
			}
			t, quotas := taken.Tally(), 0
			for _, q := range taken.Quotas {
				if !elasticquota.IsBuiltIn(q.Name) {
					quotas++
				}
			}
			fmt.Fprintf(command.OutOrStdout(), "Saved %d nodes with %d cards, %d running and %d waiting pods, %d quotas and %d priority classes in %s.\n",
				t.Nodes, t.Cards, t.Running, t.Waiting, quotas, len(taken.PriorityClasses), path)
			for _, note := range taken.Notes {
				fmt.Fprintf(command.OutOrStdout(), "%s.\n", note)
			}
			return nil
		},
	}
	flags := command.Flags()
	rules = cli.Kubeconfig(flags)
	flags.StringVar(&kubeContext, "context", "", "the kubeconfig's context to use")
	flags.StringVarP(&path, "output", "o", "snapshot.json", "the file to write")
	flags.StringSliceVar(&annotations, "annotation", nil, "further annotations to save, such as those that your plugin reads")
	return command
}

// connectGently returns clients for a cluster that has other work to do.
func connectGently(rules *clientcmd.ClientConfigLoadingRules, kubeContext string) (kubernetes.Interface, dynamic.Interface, error) {
	config, err := cli.ConnectionIn(rules, kubeContext)
	if err != nil {
		return nil, nil, err
	}
	config.QPS, config.Burst, config.Timeout = 20, 20, time.Minute
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	custom, err := dynamic.NewForConfig(config)
	return client, custom, err
}
