// Package simqos runs node QoS for simulated nodes: the agent's own loop and plugin, on machines whose load follows
// the pods' scripts and answers to throttling and eviction.
package simqos

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/kube/recorder"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
)

// OpenModule returns the module, which must be closed, and the values of --plugin that are not for it.
func OpenModule(ctx context.Context, cacheDir string, plugins []string) (module *qos.Module, others []string, err error) {
	if module, err = qos.NewModule(ctx, cacheDir); err != nil {
		return nil, nil, err
	}
	for i, flag := range plugins {
		switch source, parseErr := pluginfile.Parse(flag); {
		case parseErr != nil || !module.Suits(source):
			others = append(others, flag)
		case len(others) < i:
			err = errors.New("--plugin names two qos plugins, but nodes run one")
		default:
			err = module.Follow(source)
		}
		if err != nil {
			module.Close()
			return nil, nil, err
		}
	}
	return module, others, nil
}

// A fleet has a loop for each node. All share one instance of the plugin, which keeps nothing.
type fleet struct {
	client kubernetes.Interface
	events events.EventRecorder
	module *qos.Module
	loops  map[string]*qos.Loop
}

func newFleet(ctx context.Context, client kubernetes.Interface, module *qos.Module, withEvents bool) (_ *fleet, err error) {
	recorders := recorder.Silent
	if withEvents {
		recorders, err = recorder.Start(ctx, client)
	}
	return &fleet{client: client, events: recorder.Verbatim(recorders)(qos.EventSource), module: module}, err
}

// step runs a cycle on each node, and returns the reports in the same order.
func (f *fleet) step(ctx context.Context, now time.Time, nodes []*corev1.Node, pods map[string][]*corev1.Pod, policies *crane.Policies) []*qos.Report {
	const atOnce = 16
	var group errgroup.Group
	group.SetLimit(atOnce)
	reports, before := make([]*qos.Report, len(nodes)), f.loops
	f.loops = make(map[string]*qos.Loop, len(nodes))
	for i, node := range nodes {
		loop := before[node.Name]
		if loop == nil {
			loop = &qos.Loop{
				Client: f.client, Events: f.events, Module: f.module, Machine: newMachine(f.events),
				Excess: qos.DefaultExcess, MaxEvictions: qos.DefaultMaxEvictions,
			}
		}
		f.loops[node.Name] = loop
		group.Go(func() error {
			reports[i] = loop.Cycle(ctx, now, node, pods[node.Name], policies)
			for _, eviction := range reports[i].Evicted {
				loop.Machine.(*machine).evicted(now, eviction)
			}
			return nil
		})
	}
	_ = group.Wait() // Failures are in the reports.
	return reports
}

func byNode(pods []*corev1.Pod) map[string][]*corev1.Pod {
	grouped := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		grouped[pod.Spec.NodeName] = append(grouped[pod.Spec.NodeName], pod)
	}
	return grouped
}
