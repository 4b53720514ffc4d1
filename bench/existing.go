package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/inlay-scheduler/inlay/bench/internal/compare"
	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/bench/internal/remotecluster"
)

func (b *benchmark) addClusterFlags(flags *pflag.FlagSet) {
	b.origin.addFlags(flags)
	flags.StringVar(&b.Kubeconfig, "kubeconfig", "", "run in this existing KWOK cluster, on nodes that the run makes and removes")
	flags.BoolVar(&b.allowRealNodes, "allow-real-nodes", false, "run in the cluster of --kubeconfig though it has real nodes; they get no pods")
}

// checkCluster refuses an existing cluster before anything is made in it.
func (b *benchmark) checkCluster(ctx context.Context) error {
	switch {
	case b.Kubeconfig == "" && b.allowRealNodes:
		return errors.New("--allow-real-nodes needs --kubeconfig")
	case b.Kubeconfig == "":
		return nil
	case b.Engine != compare.KWOK:
		return errors.New("give either --kubeconfig or --engine memory")
	case len(b.Workload.QoS.Objects) > 0:
		return fmt.Errorf("%s has QoS rules, which would act on the whole cluster; run it without --kubeconfig", b.Workload.Name)
	}
	if err := refuseTrials(b.Workload, "--kubeconfig"); err != nil {
		return err
	}
	if b.Workload.UsesDRA() {
		return fmt.Errorf("%s uses DRA, whose classes would act on the whole cluster; run it without --kubeconfig", b.Workload.Name)
	}
	if len(b.Workload.Running)+len(b.Workload.PriorityClasses()) > 0 {
		return fmt.Errorf("%s has running pods or priorities, which need a cluster of their own; run it without --kubeconfig", b.Workload.Name)
	}
	config, _, err := controlplane.Connect(b.Kubeconfig)
	if err == nil {
		err = remotecluster.Check(ctx, config, b.allowRealNodes, len(b.Workload.Quotas) > 0)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", b.Kubeconfig, err)
	}
	return nil
}
