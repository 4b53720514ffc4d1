package workload

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// Repeat keeps the cluster busy until ctx ends, if the workload has RepeatFor.
func (w *Workload) Repeat(ctx context.Context, client kubernetes.Interface, schedulerName string) {
	if len(w.RepeatFor) > 0 {
		wait.UntilWithContext(ctx, func(ctx context.Context) { w.replaceEnded(ctx, client, schedulerName) }, 2*time.Second)
	}
}

// replaceEnded replaces the pods that have ended or gone, and a group's once all have ended. What fails is left to the next call.
func (w *Workload) replaceEnded(ctx context.Context, client kubernetes.Interface, schedulerName string) {
	pods := client.CoreV1().Pods(metav1.NamespaceDefault)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	ended := map[string]bool{}
	for i := range list.Items {
		phase := list.Items[i].Status.Phase
		ended[list.Items[i].Name] = phase == corev1.PodSucceeded || phase == corev1.PodFailed
	}
	// goesOn holds the groups that have a member which has not ended. turns gives a group's members one run time.
	goesOn, turns := map[string]bool{}, map[string]int{}
	for i, p := range w.Pods {
		if over, exists := ended[p.Name]; p.Group != "" {
			goesOn[p.Group], turns[p.Group] = goesOn[p.Group] || exists && !over, i
		}
	}
	for _, p := range w.Pods {
		if p.RunFor > 0 && ended[p.Name] && !goesOn[p.Group] && pods.Delete(ctx, p.Name, metav1.DeleteOptions{}) == nil {
			delete(ended, p.Name)
		}
	}
	for turn, p := range w.Pods {
		if _, exists := ended[p.Name]; exists || p.RunFor == 0 {
			continue
		}
		if p.Group != "" {
			turn = turns[p.Group]
		}
		p.RunFor = w.RepeatFor[turn%len(w.RepeatFor)]
		_, _ = pods.Create(ctx, p.Object(schedulerName), metav1.CreateOptions{})
	}
}
