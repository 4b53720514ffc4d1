package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/bench/internal/controlplane"
	"github.com/inlay-scheduler/inlay/bench/internal/process"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

// An Engine is what the schedulers talk to.
type Engine string

const (
	// KWOK is the real API server with simulated nodes. It and each scheduler are separate processes.
	KWOK Engine = "kwok"
	// Memory is an in-memory client, which leaves only the schedulers' own cost.
	Memory Engine = "memory"
)

// An arena is a fresh cluster.
type arena struct {
	client kubernetes.Interface
	custom dynamic.Interface
	// enter starts a contestant. The function that it returns waits for it to end, after the context has.
	enter func(name string, options scheduler.Options) (func() process.Usage, error)
	stop  func() error
	// subject is the process of the contestant that has entered.
	subject process.Subject
}

// adopt makes a process the subject, whose death ends the run. It returns what enter does.
func (a *arena) adopt(child *process.Child, cancel context.CancelCauseFunc) func() process.Usage {
	child.Watch(cancel)
	a.subject = child
	return child.Stop
}

// leave ends a run that has come to err, and returns the error to report.
func (a *arena) leave(ctx context.Context, cancel context.CancelCauseFunc, err error) error {
	// A client's error is only the symptom if a process has died.
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(cause, context.Canceled) {
		err = cause
	}
	cancel(nil)
	return errors.Join(err, a.stop())
}

// LargeNodes is the size above which a control plane is large.
const LargeNodes = 500

// ClusterOptions returns what a workload needs of a control plane.
func ClusterOptions(w *workload.Workload) controlplane.Options {
	return controlplane.Options{RunPods: w.Finishes(), HandOver: w.HandOver != hami.HandOverNone, Large: len(w.Nodes) > LargeNodes, Claims: w.UsesDRA()}
}

func (e Engine) start(ctx context.Context, cancel context.CancelCauseFunc, w *workload.Workload) (*arena, error) {
	if e == Memory {
		return startMemory(ctx, cancel, w), nil
	}
	cluster, err := controlplane.Start(ctx, cancel, ClusterOptions(w))
	if err != nil {
		return nil, err
	}
	a := &arena{client: cluster.Client, custom: cluster.Dynamic, stop: cluster.Stop}
	a.enter = func(name string, options scheduler.Options) (_ func() process.Usage, err error) {
		var child *process.Child
		if name == Inlay {
			child, err = StartInlay(cluster, options)
		} else {
			child, err = process.Start(name, rivalCommand, name, cluster.Kubeconfig, fmt.Sprint("--events=", w.Events))
		}
		if err != nil {
			return nil, err
		}
		return a.adopt(child, cancel), nil
	}
	return a, nil
}

func startMemory(ctx context.Context, cancel context.CancelCauseFunc, w *workload.Workload) *arena {
	client := memapi.New()
	client.EnforceBudgets()
	client.ServeDRA()
	client.OnCreate = func(pod *corev1.Pod) { pod.Status.StartTime = workload.ApplyBackdating(&pod.ObjectMeta) }
	var running sync.WaitGroup
	run := func(f func() error) {
		running.Go(func() {
			if err := f(); err != nil {
				cancel(err)
			}
		})
	}
	if w.HandOver != hami.HandOverNone {
		run(func() error { return simnode.AnswerHandOvers(ctx, client) })
	}
	if w.Finishes() {
		client.AroundBind = func(binding *corev1.Binding, apply func() error) error {
			err := apply()
			if err == nil {
				finishLater(ctx, client, binding.Name)
			}
			return err
		}
	}
	a := &arena{client: client, custom: client.Dynamic(), stop: func() error { return nil }}
	a.enter = func(name string, options scheduler.Options) (func() process.Usage, error) {
		self := process.Here()
		a.subject = self
		run(func() error {
			if name == Inlay {
				options.CustomResources = client.Dynamic()
				return scheduler.Run(ctx, client, options)
			}
			return runRival(ctx, name, client, w.Events)
		})
		return func() process.Usage { defer running.Wait(); return self.Stop() }, nil
	}
	return a
}

// finishLater does what KWOK would for a pod that ends by itself.
func finishLater(ctx context.Context, client kubernetes.Interface, name string) {
	pods := client.CoreV1().Pods(metav1.NamespaceDefault)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return
	}
	if runFor, err := time.ParseDuration(pod.Annotations[workload.RunForKey]); err == nil {
		time.AfterFunc(runFor, func() {
			// It can fail only if the pod is gone.
			_, _ = pods.Patch(ctx, name, types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
		})
	}
}

// Preflight starts Inlay on an empty cluster in memory. That reports a bad module or policy before anything slow
// has begun, and leaves the compiled modules in the cache.
func Preflight(ctx context.Context, options scheduler.Options) error {
	ctx, cancel := context.WithCancelCause(ctx)
	probe := &workload.Workload{HandOver: hami.HandOverNone, Pods: []workload.Pod{{Name: "probe"}}}
	arena := startMemory(ctx, cancel, probe)
	options.NoEvents, options.Metrics.Address = true, ""
	stop, err := arena.enter(Inlay, options)
	if err == nil {
		defer stop()
		err = probe.CreatePods(ctx, arena.client, scheduler.DefaultName, func() {})
	}
	defer cancel(nil)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return controlplane.Await(ctx, "the scheduler", func(ctx context.Context) bool {
		pod, err := arena.client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, probe.Pods[0].Name, metav1.GetOptions{})
		return err == nil && len(pod.Status.Conditions) > 0
	})
}
