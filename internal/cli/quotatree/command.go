package quotatree

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/cli"
)

const reportVersion = 1

type report struct {
	Version int     `json:"version"`
	Quotas  []*node `json:"quotas"`
}

// NewCommand returns "quota".
func NewCommand() *cobra.Command {
	var loader *clientcmd.ClientConfigLoadingRules
	var asJSON bool
	command := &cobra.Command{
		Use:   "quota [NAME]",
		Short: "Draw the quota tree, or one quota's subtree, with min, max, runtime, used and waiting pods",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			quotas, err := list(command.Context(), loader)
			if err != nil {
				return err
			}
			tops, err := build(quotas, append(args, "")[0])
			if err != nil {
				return err
			}
			if !asJSON {
				return draw(command.OutOrStdout(), tops)
			}
			return cli.WriteJSON(command.OutOrStdout(), report{Version: reportVersion, Quotas: tops})
		},
	}
	loader = cli.Kubeconfig(command.Flags())
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON document")
	return command
}

func list(ctx context.Context, loader *clientcmd.ClientConfigLoadingRules) ([]*elasticquota.ElasticQuota, error) {
	config, err := cli.Connection(loader)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	objects, err := client.Resource(elasticquota.Resource).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, errors.New("the cluster does not serve ElasticQuotas; install the CRDs with kubectl apply -f internal/apis/crds")
	} else if err != nil {
		return nil, fmt.Errorf("listing quotas: %w", err)
	}
	quotas := make([]*elasticquota.ElasticQuota, len(objects.Items))
	for i, object := range objects.Items {
		quotas[i] = &elasticquota.ElasticQuota{}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, quotas[i]); err != nil {
			return nil, fmt.Errorf("quota %s/%s: %w", object.GetNamespace(), object.GetName(), err)
		}
	}
	return quotas, nil
}
