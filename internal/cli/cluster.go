package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Kubeconfig adds --kubeconfig to a command that a person runs.
func Kubeconfig(flags *pflag.FlagSet) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "the cluster's kubeconfig (default as for kubectl)")
	return rules
}

// Connection returns how to reach the cluster that the rules name, or else the one that this pod runs in.
func Connection(rules *clientcmd.ClientConfigLoadingRules) (*rest.Config, error) {
	return ConnectionIn(rules, "")
}

// ConnectionIn is like Connection for one of the kubeconfig's contexts; "" is the current one.
func ConnectionIn(rules *clientcmd.ClientConfigLoadingRules, context string) (*rest.Config, error) {
	rules.MigrationRules = nil // They would copy files in the home folder.
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; give --kubeconfig, set KUBECONFIG, or run in a pod")
	} else if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return config, nil
}
