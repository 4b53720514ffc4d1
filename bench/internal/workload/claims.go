package workload

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/configfile"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

// claimName is what a pod calls its claim, and the claim its request.
const claimName = "gpu"

// readInterface reports whether nodes serve their cards through DRA.
func readInterface(v configfile.Value) bool {
	name := strings.ToLower(v.Text())
	if name != "dra" && name != "device-plugin" {
		v.Fail("interface is %.20q; write device-plugin or dra", v.Text())
	}
	return name == "dra"
}

// UsesDRA reports whether any node publishes a slice, or any pod has a claim.
func (w *Workload) UsesDRA() bool {
	return slices.ContainsFunc(w.Nodes, func(n simnode.Spec) bool { return n.DRA }) || slices.ContainsFunc(w.Pods, func(p Pod) bool { return p.Claim })
}

// ClaimSpec asks for just what the pod would get with HAMi's resources.
func (p Pod) ClaimSpec() resourcev1.ResourceClaimSpec {
	amounts := map[resourcev1.QualifiedName]resource.Quantity{}
	if p.CardMemoryMiB > 0 {
		amounts[dra.Memory] = dra.MiB(p.CardMemoryMiB)
	}
	if p.CardCores > 0 || p.CardMemoryMiB == 0 {
		amounts[dra.Cores] = dra.Count(int32(cmp.Or(p.CardCores, 100)))
	}
	request := &resourcev1.ExactDeviceRequest{
		DeviceClassName: simnode.ClassOf(p.Vendor), AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: p.Cards,
		Capacity: &resourcev1.CapacityRequirements{Requests: amounts},
	}
	var models []string
	for _, model := range p.Models {
		models = append(models, fmt.Sprintf("device.attributes[%q].%s.lowerAscii().contains(%q)", dra.Name, dra.ModelAttribute, strings.ToLower(model)))
	}
	if len(models) > 0 {
		request.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: strings.Join(models, " || ")}}}
	}
	return resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{Name: claimName, Exactly: request}}}}
}

// templateName is the same for pods that ask for the same cards.
func (p Pod) templateName() string {
	name := fmt.Sprintf("%s-%d-%dmib-%dcores", strings.ToLower(p.Vendor.Word), p.Cards, p.CardMemoryMiB, p.CardCores)
	if len(p.Models) > 0 {
		sum := sha256.Sum256([]byte(strings.Join(p.Models, ",")))
		name += fmt.Sprintf("-%x", sum[:6])
	}
	return name
}

func (p Pod) addClaim(pod *corev1.Pod) {
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: claimName, ResourceClaimTemplateName: new(p.templateName())}}
	pod.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: claimName}}
}

// Slices returns those of the nodes, in their order.
func (w *Workload) Slices(ctx context.Context) (all []*resourcev1.ResourceSlice, err error) {
	for _, spec := range w.Nodes {
		if slice, err := spec.Slice(ctx); err != nil {
			return nil, err
		} else if slice != nil {
			all = append(all, slice)
		}
	}
	return all, nil
}

// CreateDRA creates the classes, the nodes' slices and the pods' templates, if the workload uses DRA. It returns the slices.
func (w *Workload) CreateDRA(ctx context.Context, client kubernetes.Interface) ([]*resourcev1.ResourceSlice, error) {
	if !w.UsesDRA() {
		return nil, nil
	}
	for _, class := range simnode.Classes() {
		if _, err := client.ResourceV1().DeviceClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
	}
	all, err := w.Slices(ctx)
	if err != nil {
		return nil, err
	}
	err = inParallel(ctx, len(all), func() {}, func(ctx context.Context, i int) error {
		_, err := client.ResourceV1().ResourceSlices().Create(ctx, all[i].DeepCopy(), metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	return all, CreateTemplates(ctx, client, w.Pods)
}

// CreateTemplates creates those that the pods name, unless they exist.
func CreateTemplates(ctx context.Context, client kubernetes.Interface, pods []Pod) error {
	var distinct []Pod
	names := sets.New[string]()
	for _, pod := range pods {
		if pod.Claim && !names.Has(pod.templateName()) {
			names.Insert(pod.templateName())
			distinct = append(distinct, pod)
		}
	}
	return inParallel(ctx, len(distinct), func() {}, func(ctx context.Context, i int) error {
		_, err := client.ResourceV1().ResourceClaimTemplates(metav1.NamespaceDefault).Create(ctx, &resourcev1.ResourceClaimTemplate{
			ObjectMeta: metav1.ObjectMeta{Name: distinct[i].templateName()}, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: distinct[i].ClaimSpec()},
		}, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}

// AwaitClaims returns once the claim controller has given each of the pods its claim.
func (w *Workload) AwaitClaims(ctx context.Context, client kubernetes.Interface) error {
	const interval, patience = 100 * time.Millisecond, 5 * time.Minute
	for _, p := range w.Pods {
		if !p.Claim {
			continue
		}
		err := wait.PollUntilContextTimeout(ctx, interval, patience, true, func(ctx context.Context) (bool, error) {
			pod, err := client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, p.Name, metav1.GetOptions{})
			return err == nil && len(pod.Status.ResourceClaimStatuses) > 0, err
		})
		if err != nil {
			return fmt.Errorf("waiting for the claim of pod %s: %w", p.Name, err)
		}
	}
	return nil
}
