package dashboard

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/internal/hami"
)

// NewCommand returns "dashboard".
func NewCommand() *cobra.Command {
	var address, deviceConfig string
	loader := clientcmd.NewDefaultClientConfigLoadingRules()
	command := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a live, read-only page of a cluster's cards, quotas, waiting pods and plugins, until interrupted",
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
	flags.StringVar(&loader.ExplicitPath, "kubeconfig", "", "the cluster's kubeconfig (default as for kubectl)")
	flags.StringVar(&address, "address", DefaultAddress, "where to listen, on loopback; port 0 takes any that is free")
	flags.StringVar(&deviceConfig, "device-config-file", "", "the scheduler's device configuration, if it renames resources or adds vendors")
	return command
}

func connect(loader clientcmd.ClientConfigLoader) (*Dashboard, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(loader, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; give --kubeconfig")
	} else if err != nil {
		return nil, err
	}
	d := &Dashboard{Name: config.Host}
	if d.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	d.Dynamic, err = dynamic.NewForConfig(config)
	return d, err
}
