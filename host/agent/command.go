package agent

import (
	"flag"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/cli"
)

// NewCommand returns "agent". It runs until its context ends.
func NewCommand() *cobra.Command {
	var options Options
	var kubeconfig string
	command := &cobra.Command{
		Use:   "agent",
		Short: "Offer this node's cards, and give them to containers",
		Long: "Registers this node's cards for the scheduler, reports their health, and serves the kubelet as their device\n" +
			"plugin or, with --interface dra, their DRA driver. It takes the place of HAMi's or the vendor's plugin,\n" +
			"with pods running.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			shedStartUpPages()
			defer klog.Flush()
			config, err := connection(kubeconfig)
			if err != nil {
				return err
			}
			client, err := kubernetes.NewForConfig(config)
			if err == nil {
				options.CustomResources, err = dynamic.NewForConfig(config)
			}
			if err != nil {
				return err
			}
			return Run(command.Context(), client, options)
		},
	}
	flags := command.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "the kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	options.addFlags(flags)
	var logging flag.FlagSet
	klog.InitFlags(&logging)
	flags.AddGoFlag(logging.Lookup("v"))
	return command
}

func connection(kubeconfig string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	config, err := cli.Connection(rules)
	if err != nil {
		return nil, err
	}
	// Each pod costs a few requests, for which the node's next pod waits.
	config.QPS, config.Burst, config.ContentType = 100, 200, runtime.ContentTypeProtobuf
	return config, nil
}
