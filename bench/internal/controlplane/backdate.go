package controlplane

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	"k8s.io/kubernetes/pkg/apis/core"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
)

// runBackdating runs an API server in which a snapshot's pods keep their ages. No request can set a creation time, and
// admission comes too early, so that is done in front of the storage.
func runBackdating(ctx context.Context, settings options.CompletedOptions) error {
	config, err := app.NewConfig(settings)
	if err != nil {
		return err
	}
	config.KubeAPIs.ControlPlane.Generic.RESTOptionsGetter = backdatingOptions{config.KubeAPIs.ControlPlane.Generic.RESTOptionsGetter}
	completed, err := config.Complete()
	if err != nil {
		return err
	}
	server, err := app.CreateServerChain(completed)
	if err != nil {
		return err
	}
	prepared, err := server.PrepareRun()
	if err != nil {
		return err
	}
	return prepared.Run(ctx)
}

type backdatingOptions struct{ generic.RESTOptionsGetter }

func (b backdatingOptions) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	o, err := b.RESTOptionsGetter.GetRESTOptions(resource, example)
	if err != nil || resource != core.Resource("pods") {
		return o, err
	}
	open := o.Decorator
	o.Decorator = func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
		newPod, newList func() runtime.Object, attributes storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		pods, destroy, err := open(config, prefix, key, newPod, newList, attributes, triggers, indexers)
		return backdatingStorage{pods}, destroy, err
	}
	return o, nil
}

type backdatingStorage struct{ storage.Interface }

func (b backdatingStorage) Create(ctx context.Context, key string, object, stored runtime.Object, ttl uint64) error {
	if pod, is := object.(*core.Pod); is {
		pod.Status.StartTime = workload.ApplyBackdating(&pod.ObjectMeta)
	}
	return b.Interface.Create(ctx, key, object, stored, ttl)
}
