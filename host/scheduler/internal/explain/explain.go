// Package explain answers the Explanations that inlayctl's explain, queue and usage create.
package explain

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/pod"
	"k8s.io/kubernetes/pkg/apis/core"
	coreversion "k8s.io/kubernetes/pkg/apis/core/v1"
	"k8s.io/kubernetes/pkg/apis/core/validation"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/custom"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const (
	// lifetime is how long an asker has to fetch its answer.
	lifetime = time.Minute
	// backlog bounds the questions that wait. Further ones are deleted unanswered.
	backlog = 64
)

// A Service belongs to the leader.
type Service struct {
	Client kubernetes.Interface
	Custom custom.Client
	// Try fills the report of a pod that has no node, between two scheduling attempts.
	Try func(ctx context.Context, pod *corev1.Pod, report *explanation.Report) error
	// Line returns all waiting workloads, first in line first.
	Line      func(context.Context) ([]explanation.Waiter, error)
	SaveUsage func(context.Context) error
}

// Run answers until ctx ends.
func (s Service) Run(ctx context.Context) {
	questions := make(chan *explanation.Explanation, backlog)
	custom.Follow(ctx, s.Custom, explanation.Resource, custom.Handler[explanation.Explanation]{
		Remove: func(string, string) {},
		Set: func(e *explanation.Explanation, _ error) {
			keep := lifetime
			if e.Status == nil {
				select {
				case questions <- e:
					return
				default:
					keep = 0
				}
			}
			time.AfterFunc(keep, func() { s.remove(ctx, e) })
		},
	})
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-questions:
			started := time.Now()
			s.answer(ctx, e)
			// However many ask, scheduling keeps most of its time.
			time.Sleep(min(4*time.Since(started), time.Second))
		}
	}
}

func (s Service) remove(ctx context.Context, e *explanation.Explanation) {
	err := s.Custom.Resource(explanation.Resource).Namespace(e.Namespace).Delete(ctx, e.Name, metav1.DeleteOptions{})
	if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
		klog.FromContext(ctx).Error(err, "Cannot delete an Explanation", "namespace", e.Namespace)
	}
}

func (s Service) answer(ctx context.Context, e *explanation.Explanation) {
	ctx, cancel := context.WithTimeout(ctx, lifetime)
	defer cancel()
	report, err := s.report(ctx, e)
	if err != nil {
		report.Notes = append(report.Notes, err.Error())
	}
	patch, _ := json.Marshal(map[string]*explanation.Report{"status": report}) // Scores are checked to be finite.
	_, err = s.Custom.Resource(explanation.Resource).Namespace(e.Namespace).Patch(ctx, e.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil && !apierrors.IsNotFound(err) {
		klog.FromContext(ctx).Error(err, "Cannot answer an Explanation", "namespace", e.Namespace)
		s.remove(ctx, e)
	}
}

// report returns one even with an error.
func (s Service) report(ctx context.Context, e *explanation.Explanation) (*explanation.Report, error) {
	report := &explanation.Report{Version: explanation.ReportVersion}
	switch {
	case e.Spec.SaveUsage:
		return report, s.SaveUsage(ctx)
	case e.Spec.Queue != nil:
		line, err := s.Line(ctx)
		if err == nil {
			report.Queue = queueOf(line, e)
		}
		return report, err
	}
	report.Pod, report.State = e.Namespace+"/"+e.Spec.Pod, explanation.Waiting
	pod, err := s.pod(ctx, e, report)
	if err != nil {
		return report, err
	} else if pod.Spec.NodeName != "" {
		return explanation.OfPlaced(pod), nil
	}
	return report, s.Try(ctx, pod, report)
}

func (s Service) pod(ctx context.Context, e *explanation.Explanation, report *explanation.Report) (*corev1.Pod, error) {
	if e.Spec.Manifest == "" {
		return s.Client.CoreV1().Pods(e.Namespace).Get(ctx, e.Spec.Pod, metav1.GetOptions{})
	}
	var written corev1.Pod
	if _, err := configfile.Decode([]byte(e.Spec.Manifest), "", &written); err != nil {
		return nil, fmt.Errorf("the manifest is not a Pod: %w", err)
	}
	report.Pod = e.Namespace + "/" + written.Name
	pod := &corev1.Pod{Spec: written.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: written.Name, Namespace: e.Namespace, UID: uuid.NewUUID(), Labels: written.Labels, Annotations: written.Annotations,
	}}
	pod.Spec.NodeName = ""
	coreversion.SetObjectDefaults_Pod(pod)
	if name := pod.Spec.PriorityClassName; name != "" && pod.Spec.Priority == nil {
		if class, err := s.Client.SchedulingV1().PriorityClasses().Get(ctx, name, metav1.GetOptions{}); err == nil {
			pod.Spec.Priority = &class.Value
		} else {
			report.Notes = append(report.Notes, "its priority is taken to be 0: "+err.Error())
		}
	}
	return pod, validate(pod)
}

// validate gives the filters what they expect of the API server. What a cluster may allow, or a controller adds to
// a template, is let through.
func validate(pod *corev1.Pod) error {
	var internal core.Pod
	if err := coreversion.Convert_v1_Pod_To_core_Pod(pod.DeepCopy(), &internal, nil); err != nil {
		return err
	}
	options := podutil.GetValidationOptionsFromPodSpecAndMeta(&internal.Spec, nil, &internal.ObjectMeta, nil)
	problems := slices.DeleteFunc(validation.ValidatePodSpec(&internal.Spec, &internal.ObjectMeta, field.NewPath("spec"), options),
		func(e *field.Error) bool {
			return e.Type == field.ErrorTypeForbidden || e.Type == field.ErrorTypeNotFound
		})
	if len(problems) > 0 {
		return fmt.Errorf("the API server would refuse it: %w", problems[0])
	}
	return nil
}
