package controlplane

import (
	"context"
	"fmt"
	"os"
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	nodestages "sigs.k8s.io/kwok/kustomize/stage/node/fast"
	podstages "sigs.k8s.io/kwok/kustomize/stage/pod/fast"
	"sigs.k8s.io/kwok/pkg/apis/internalversion"
	"sigs.k8s.io/kwok/pkg/config"
	"sigs.k8s.io/kwok/pkg/kwok/controllers"
	"sigs.k8s.io/kwok/pkg/log"
	kwokclient "sigs.k8s.io/kwok/pkg/utils/client"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	profiles "github.com/inlay-scheduler/inlay/kwok-profiles"
)

// startKWOK runs without node leases or heartbeats, which nothing here reads.
func startKWOK(ctx context.Context, kubeconfig string, client kubernetes.Interface, options Options) error {
	stages, err := loadStages(options.RunPods)
	if err != nil {
		return err
	}
	clients, err := kwokclient.NewClientset("", kubeconfig)
	if err != nil {
		return err
	}
	restConfig, err := clients.ToRESTConfig()
	if err != nil {
		return err
	}
	const parallelism = 16
	settings := controllers.Config{
		Clock: clock.RealClock{}, ID: ContextName, TypedClient: client, LocalStages: stages,
		ImpersonatingDynamicClient: clients.ToImpersonatingDynamicClient(), ImpersonatingTypedClient: clients.ToImpersonatingTypedClient(),
		ManageNodesWithAnnotationSelector: hami.KWOKKey + "=" + hami.KWOKValue,
		// Nothing listens on these addresses; they only fill in statuses.
		CIDR: "10.128.0.1/10", NodeIP: loopback,
		PodPlayStageParallelism: parallelism, NodePlayStageParallelism: parallelism,
	}
	if !options.Large {
		settings.PodsOnNodeSyncParallelism = 1
	}
	if settings.RESTClient, err = rest.RESTClientFor(restConfig); err != nil {
		return err
	}
	if settings.DynamicClient, err = clients.ToDynamicClient(); err != nil {
		return err
	}
	if settings.RESTMapper, err = clients.ToRESTMapper(); err != nil {
		return err
	}
	controller, err := controllers.NewController(settings)
	if err != nil {
		return err
	}
	ctx = log.NewContext(ctx, log.NewLogger(os.Stderr, log.LevelError))
	return controller.Start(ctx)
}

func loadStages(runPods bool) (map[internalversion.StageResourceRef][]*internalversion.Stage, error) {
	finish, err := profiles.Files.ReadFile("stages/pod-finish.yaml")
	if err != nil {
		return nil, err
	}
	sources := []string{nodestages.DefaultNodeInit}
	if runPods {
		// The API server lets a running pod be resized only if its containers report resources. With none listed, the
		// spec counts at once.
		ready := strings.Replace(podstages.DefaultPodReady, "restartCount: 0", "restartCount: 0\n        resources: {}", 1)
		// A snapshot's pod has its start time already.
		ready = strings.Replace(ready, "startTime: {{ $now | Quote }}", "startTime: {{ or .status.startTime $now | Quote }}", 1)
		sources = append(sources, podstages.DefaultPodDelete, ready, podstages.DefaultPodComplete, string(finish))
	}
	stages := map[internalversion.StageResourceRef][]*internalversion.Stage{}
	for _, source := range sources {
		stage, err := config.UnmarshalWithType[*internalversion.Stage](source)
		if err != nil {
			return nil, err
		}
		// KWOK ends a Job's pod at once. One that says how long it runs is left to the other stage.
		if source == podstages.DefaultPodComplete {
			stage.Spec.Selector.MatchExpressions = append(stage.Spec.Selector.MatchExpressions, internalversion.MatchExpression{
				JQ: &internalversion.SelectorJQ{Key: fmt.Sprintf(".metadata.annotations[%q]", workload.RunForKey), Operator: internalversion.SelectorOpDoesNotExist},
			})
		}
		stages[stage.Spec.ResourceRef] = append(stages[stage.Spec.ResourceRef], stage)
	}
	return stages, nil
}
