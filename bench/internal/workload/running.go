package workload

import (
	"context"
	"fmt"
	"slices"

	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// maxPriority is the highest that a user's PriorityClass may have.
const maxPriority = 1_000_000_000

// readRunning returns what puts a group's first pods on the nodes in turn.
func (r *profileReader) readRunning(v configfile.Value) func([]Pod) {
	count := int(v.Int(0, MaxPods))
	return func(pods []Pod) {
		if count > len(pods) {
			v.Fail("running is %d, but the count is %d", count, len(pods))
			return
		}
		if r.used == nil {
			r.used = make([]nodeUse, len(r.Nodes))
		}
		for i := range pods[:count] {
			pod := &pods[i]
			if pod.Vendor != nil || pod.Group != "" || pod.RunFor > 0 {
				v.Fail("pods that are running at the start can have no vendor, groupsOf or runFor")
				return
			}
			if pod.Node = r.nextNode(pod); pod.Node == "" {
				v.Fail("the nodes have room for only %d of these %d running pods", i, count)
				return
			}
		}
	}
}

type nodeUse struct{ cpuMilli, memoryMiB, pods int64 }

// nextNode takes room for a pod on the next node that has it, or returns "".
func (r *profileReader) nextNode(pod *Pod) string {
	for range r.Nodes {
		node, used := &r.Nodes[r.turn], &r.used[r.turn]
		r.turn = (r.turn + 1) % len(r.Nodes)
		if with := (nodeUse{used.cpuMilli + pod.CPUMilli, used.memoryMiB + pod.MemoryMiB, used.pods + 1}); with.cpuMilli <= node.CPUMilli &&
			with.memoryMiB <= node.MemoryMiB && with.pods <= node.MaxPods {
			*used = with
			return node.Name
		}
	}
	return ""
}

// setRunningApart moves the pods that have a node from Pods to Running.
func (w *Workload) setRunningApart() {
	for _, pod := range w.Pods {
		if pod.Node != "" {
			pod.Name = fmt.Sprint("r", len(w.Running), "-", pod.Name)
			w.Running = append(w.Running, pod)
		}
	}
	w.Pods = slices.DeleteFunc(w.Pods, func(p Pod) bool { return p.Node != "" })
}

func priorityClassName(priority int32) string { return fmt.Sprint("priority-", priority) }

// PriorityClasses returns those that the pods name.
func (w *Workload) PriorityClasses() (classes []*schedulingv1.PriorityClass) {
	priorities := sets.New[int32]()
	for _, pods := range [][]Pod{w.Running, w.Pods} {
		for i := range pods {
			priorities.Insert(pods[i].Priority)
		}
	}
	for _, priority := range sets.List(priorities.Delete(0)) {
		classes = append(classes, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: priorityClassName(priority)}, Value: priority})
	}
	return classes
}

func (w *Workload) createPriorityClasses(ctx context.Context, client kubernetes.Interface) error {
	for _, class := range w.PriorityClasses() {
		if _, err := client.SchedulingV1().PriorityClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
