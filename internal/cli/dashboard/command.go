package dashboard

import (
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

// NewCommand returns "dashboard".
func NewCommand() *cobra.Command {
	var address, deviceConfig string
	var loader *clientcmd.ClientConfigLoadingRules
	command := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a live page of a cluster's cards, queue, teams, pods and plugins, until interrupted",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			listener, err := Listen(address)
			if err != nil {
				return fmt.Errorf("--address: %w", err)
			}
			defer listener.Close()
			d, err := connect(loader)
			if err == nil && deviceConfig != "" {
				d.Vendors, err = hami.DefaultVendors().WithConfigFile(deviceConfig)
			}
			if err != nil {
				return err
			}
			if _, err := d.Client.CoreV1().Nodes().List(command.Context(), metav1.ListOptions{Limit: 1}); err != nil {
				return fmt.Errorf("cannot list the nodes of %s; check the cluster and --kubeconfig: %w", d.Name, err)
			}
			fmt.Fprintf(command.OutOrStdout(), "The dashboard is at http://%s/ until Ctrl-C.\n", listener.Addr())
			return d.Serve(command.Context(), listener)
		},
	}
	flags := command.Flags()
	loader = cli.Kubeconfig(flags)
	flags.StringVar(&address, "address", DefaultAddress, "where to listen, on loopback; port 0 takes any that is free")
	flags.StringVar(&deviceConfig, "device-config-file", "", "the scheduler's device configuration, if it renames resources or adds vendors")
	return command
}

func connect(loader *clientcmd.ClientConfigLoadingRules) (*Dashboard, error) {
	config, err := cli.Connection(loader)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	d := &Dashboard{Name: config.Host}
	if d.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	d.Dynamic, err = dynamic.NewForConfig(config)
	return d, err
}
