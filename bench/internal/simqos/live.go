package simqos

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/node/qos"
)

// Run looks after KWOK's nodes in real time until ctx ends. It reads no node or pod until there is a NodeQOS.
func Run(ctx context.Context, client kubernetes.Interface, custom dynamic.Interface, module *qos.Module, interval time.Duration, withEvents bool) error {
	follower, err := crane.Follow(ctx, custom)
	if err != nil {
		return err
	}
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		policies := follower.Policies()
		return policies != nil && policies.HasRules(), nil
	})
	if err != nil {
		return err
	}
	f, err := newFleet(ctx, client, module, withEvents)
	if err != nil {
		return err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	nodeLister, podLister := factory.Core().V1().Nodes().Lister(), factory.Core().V1().Pods().Lister()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())

	var told string
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		policies := follower.Policies()
		if policies == nil {
			return
		}
		nodes, _ := nodeLister.List(labels.Everything()) // A cache's List does not fail.
		pods, _ := podLister.List(labels.Everything())
		// A real node that has joined has its own agent.
		nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Annotations[hami.KWOKKey] != hami.KWOKValue })
		slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
		slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
		reports := f.step(ctx, time.Now(), nodes, byNode(pods), policies)
		if i := slices.IndexFunc(reports, func(r *qos.Report) bool { return r.Err != nil }); i >= 0 && reports[i].Err.Error() != told && ctx.Err() == nil {
			told = reports[i].Err.Error()
			klog.FromContext(ctx).Error(reports[i].Err, "Part of a QoS cycle failed", "node", nodes[i].Name)
		}
	}, interval)
	return ctx.Err()
}
