package explanation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// explainNamed takes a pod's name, or KIND/NAME as kubectl does.
func (a *Asker) explainNamed(ctx context.Context, argument string) (*Report, error) {
	word, name, hasKind := strings.Cut(argument, "/")
	if word = strings.ToLower(word); !hasKind {
		return a.explain(ctx, argument)
	} else if word == "pod" || word == "pods" || word == "po" {
		return a.explain(ctx, name)
	}
	kind, err := kindNamed(word)
	if err != nil {
		return nil, err
	}
	pods, suspended, err := a.podsOf(ctx, kind, name)
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		note := argument + " has no pods; its own events may say why"
		if suspended {
			note = argument + " is suspended, and so has no pods; Kueue keeps a workload suspended until it admits it"
		}
		return &Report{Version: ReportVersion, Pod: a.namespace + "/" + name, State: Waiting, Notes: []string{note}}, nil
	}
	const waiting, placed, ended = 0, 1, 2
	state := func(pod corev1.Pod) int {
		switch {
		case pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
			return ended
		case pod.Spec.NodeName != "":
			return placed
		}
		return waiting
	}
	var counts [3]int
	for _, pod := range pods {
		counts[state(pod)]++
	}
	report, err := a.explain(ctx, slices.MinFunc(pods, func(x, y corev1.Pod) int {
		return cmp.Or(state(x)-state(y), x.CreationTimestamp.Compare(y.CreationTimestamp.Time), cmp.Compare(x.Name, y.Name))
	}).Name)
	if err == nil {
		note := fmt.Sprintf("of the pods of %s, %d wait, %d have a node and %d have ended", argument, counts[waiting], counts[placed], counts[ended])
		report.Notes = slices.Insert(report.Notes, 0, note)
	}
	return report, err
}

// kindNamed returns the first of that name whose pods can be found: by a label, or by the selector of a kind of Kubernetes' own.
func kindNamed(word string) (*podgroup.OwnerKind, error) {
	words := []string{"pod"}
	for _, k := range podgroup.OwnerKinds {
		singular := strings.ToLower(k.Kind)
		if k.NameLabel == "" && k.Group != "apps" && k.Kind != "Job" {
			continue
		} else if word != "" && slices.Contains([]string{singular, k.Resource, k.Short, singular + "." + k.Group, k.Resource + "." + k.Group}, word) {
			return k, nil
		} else if slices.Contains(words, singular) {
			singular = cmp.Or(k.Short, singular)
		}
		words = append(words, singular)
	}
	slices.Sort(words)
	return nil, fmt.Errorf("explain does not know the kind %.60q%s", word, cmp.Or(configfile.Hint(word, words), "; it knows "+strings.Join(slices.Compact(words), ", ")))
}

// podsOf reads the workload itself only if it must, since a user may have no right to.
func (a *Asker) podsOf(ctx context.Context, kind *podgroup.OwnerKind, name string) (pods []corev1.Pod, suspended bool, err error) {
	if kind.NameLabel != "" {
		selector, err := labels.ValidatedSelectorFromSet(labels.Set{kind.NameLabel: name})
		if err == nil {
			pods, err = a.list(ctx, selector)
		}
		if err != nil || len(pods) > 0 {
			return pods, false, err
		}
	}
	object, err := a.client.Resource(kind.GroupVersionResource).Namespace(a.namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, false, fmt.Errorf("%s %.80q: %w", kind.Kind, name, err)
	}
	var workload struct {
		Spec struct {
			Selector  *metav1.LabelSelector `json:"selector"`
			Suspend   bool                  `json:"suspend"`
			RunPolicy struct {
				Suspend bool `json:"suspend"`
			} `json:"runPolicy"`
		} `json:"spec"`
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &workload)
	if suspended = workload.Spec.Suspend || workload.Spec.RunPolicy.Suspend; err != nil || workload.Spec.Selector == nil {
		return nil, suspended, err
	}
	selector, err := metav1.LabelSelectorAsSelector(workload.Spec.Selector)
	if err == nil {
		pods, err = a.list(ctx, selector)
	}
	return pods, suspended, err
}

func (a *Asker) list(ctx context.Context, selector labels.Selector) (pods []corev1.Pod, err error) {
	list, err := a.client.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(a.namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	pods = make([]corev1.Pod, len(list.Items))
	for i := 0; i < len(pods) && err == nil; i++ {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(list.Items[i].Object, &pods[i])
	}
	return pods, err
}

// inheritQueue gives a template the queue that its workload names, as the scheduler would find it there.
func inheritQueue(pod *corev1.Pod, workload *unstructured.Unstructured) {
	queue := podgroup.QueueOn(&metav1.ObjectMeta{Labels: workload.GetLabels(), Annotations: workload.GetAnnotations()})
	if queue != "" && podgroup.QueueOn(&pod.ObjectMeta) == "" {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podgroup.QueueKey, queue)
	}
}
