package explanation

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/input"
)

const pollInterval = 100 * time.Millisecond

type asker struct {
	client    dynamic.Interface
	namespace string
	timeout   time.Duration
}

// NewCommand returns "explain".
func NewCommand() *cobra.Command {
	var (
		a      asker
		file   string
		asJSON bool
		loader *clientcmd.ClientConfigLoadingRules
	)
	command := &cobra.Command{
		Use:   "explain (POD | -f MANIFEST)",
		Short: "Say why a pod waits or landed where it did, or where a manifest's pods would go",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if (file == "") == (len(args) == 0) {
				return errors.New("give either a pod's name or -f MANIFEST")
			}
			if a.timeout <= 0 {
				return fmt.Errorf("--timeout is %v; write a time above zero, such as 30s", a.timeout)
			}
			reports, err := a.run(command.Context(), loader, file, args)
			if err != nil {
				return err
			}
			if !asJSON {
				return write(command.OutOrStdout(), reports)
			}
			return cli.WriteJSON(command.OutOrStdout(), map[string][]*Report{"pods": reports})
		},
	}
	flags := command.Flags()
	loader = cli.Kubeconfig(flags)
	flags.StringVarP(&a.namespace, "namespace", "n", "", "the pod's namespace (default as for kubectl)")
	flags.StringVarP(&file, "filename", "f", "", "a manifest of pods or workloads to try without creating them; - for standard input")
	flags.DurationVar(&a.timeout, "timeout", 30*time.Second, "how long to wait for the scheduler's answer")
	flags.BoolVar(&asJSON, "json", false, "print one JSON document")
	return command
}

func (a *asker) run(ctx context.Context, loader *clientcmd.ClientConfigLoadingRules, file string, args []string) (reports []*Report, err error) {
	var pods []trial
	if file != "" {
		if file == "-" {
			file = "/dev/stdin"
		}
		text, err := input.ReadFile(file, maxManifestBytes)
		if err != nil {
			return nil, err
		}
		if pods, err = podsIn(file, text); err != nil {
			return nil, err
		}
	}
	if err := a.connect(loader); err != nil {
		return nil, err
	}
	if file == "" {
		report, err := a.explain(ctx, strings.TrimPrefix(args[0], "pod/"))
		return []*Report{report}, err
	}
	for _, pod := range pods {
		manifest, _ := json.Marshal(pod.Pod) // It has just been decoded.
		report, err := a.ask(ctx, cmp.Or(pod.Namespace, a.namespace), Question{Manifest: string(manifest)})
		if err != nil {
			return nil, fmt.Errorf("trying %.80q: %w", pod.Name, err)
		}
		report.Notes = append(report.Notes, pod.notes()...)
		reports = append(reports, report)
	}
	return reports, nil
}

func (a *asker) connect(loader *clientcmd.ClientConfigLoadingRules) error {
	config, err := cli.Connection(loader)
	if err == nil && a.namespace == "" {
		a.namespace, _, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(loader, &clientcmd.ConfigOverrides{}).Namespace()
	}
	if err != nil {
		return err
	}
	config.QPS = -1
	a.client, err = dynamic.NewForConfig(config)
	return err
}

// explain falls back on what the pod itself says, so that it is of use while no scheduler runs.
func (a *asker) explain(ctx context.Context, name string) (*Report, error) {
	var pod corev1.Pod
	object, err := a.client.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(a.namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pod)
	}
	if err != nil {
		return nil, err
	}
	if pod.Spec.NodeName != "" {
		return OfPlaced(&pod), nil
	}
	report, err := a.ask(ctx, a.namespace, Question{Pod: name})
	if err != nil {
		report = &Report{Version: ReportVersion, Pod: a.namespace + "/" + name, State: Waiting, Notes: []string{err.Error()}}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled {
				report.Notes = append(report.Notes, "its last attempt ended with: "+condition.Message)
			}
		}
	}
	return report, ctx.Err()
}

// OfPlaced reads the decision of a pod that has a node. Anyone who can edit the pod can have changed it.
func OfPlaced(pod *corev1.Pod) *Report {
	report := &Report{Version: ReportVersion, Pod: pod.Namespace + "/" + pod.Name, State: Placed, Node: pod.Spec.NodeName}
	var d Decision
	err := json.Unmarshal([]byte(pod.Annotations[DecisionKey]), &d)
	valid := err == nil && d.Version == DecisionVersion && len(d.Nodes) > 0 && d.Nodes[0].Node == report.Node
	for _, node := range d.Nodes {
		valid = valid && len(node.Scores) == len(d.Plugins)
	}
	if report.Decision = &d; !valid {
		report.Decision, report.Notes = nil, []string{"it has no record of a decision by Inlay; its scheduler is " + pod.Spec.SchedulerName}
	}
	return report
}

func (a *asker) ask(ctx context.Context, namespace string, question Question) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	// Anyone may read an Explanation whose name they know, and nobody may list them.
	explanation := Explanation{
		TypeMeta:   metav1.TypeMeta{APIVersion: Resource.GroupVersion().String(), Kind: "Explanation"},
		ObjectMeta: metav1.ObjectMeta{Name: strings.ToLower(rand.Text()), Namespace: namespace}, Spec: question,
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&explanation)
	if err != nil {
		return nil, err
	}
	explanations := a.client.Resource(Resource).Namespace(namespace)
	_, err = explanations.Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
	if status := new(apierrors.StatusError); errors.As(err, &status) && apierrors.IsNotFound(err) &&
		(status.ErrStatus.Details == nil || status.ErrStatus.Details.Kind != "namespaces") {
		return nil, errors.New("the scheduler cannot be asked, because the cluster lacks Inlay's Explanation CRD")
	} else if err != nil {
		return nil, fmt.Errorf("the scheduler cannot be asked: %w", err)
	}
	err = wait.PollUntilContextCancel(ctx, pollInterval, false, func(ctx context.Context) (bool, error) {
		object, err := explanations.Get(ctx, explanation.Name, metav1.GetOptions{})
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &explanation)
		}
		return explanation.Status != nil, err
	})
	switch {
	case err == nil:
		return explanation.Status, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("no scheduler answered within %v", a.timeout)
	case ctx.Err() != nil:
		return nil, errors.New("interrupted")
	case apierrors.IsNotFound(err):
		return nil, errors.New("the scheduler dropped the question, as it does when too many are waiting; try again")
	}
	return nil, fmt.Errorf("reading the scheduler's answer: %w", err)
}
