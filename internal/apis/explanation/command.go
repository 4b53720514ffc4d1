package explanation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// NewCommand returns "explain".
func NewCommand() *cobra.Command {
	var (
		a      *Asker
		file   string
		asJSON bool
	)
	command := &cobra.Command{
		Use:   "explain (POD | job/NAME | KIND/NAME | -f MANIFEST)",
		Short: "Say why a pod or a job waits or landed where it did, or where a manifest's pods would go",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if (file == "") == (len(args) == 0) {
				return errors.New("give either a pod's name or -f MANIFEST")
			}
			if err := a.checkTimeout(); err != nil {
				return err
			}
			reports, err := a.run(command.Context(), file, args)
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
	a = NewAsker(flags, 30*time.Second)
	flags.StringVarP(&a.namespace, "namespace", "n", "", "the pod's namespace (default as for kubectl)")
	flags.StringVarP(&file, "filename", "f", "", "a manifest of pods or workloads to try without creating them; - for standard input")
	flags.BoolVar(&asJSON, "json", false, "print one JSON document")
	return command
}

func (a *Asker) run(ctx context.Context, file string, args []string) (reports []*Report, err error) {
	var pods []trial
	if file != "" {
		if file == "-" {
			file = "/dev/stdin"
		}
		text, err := configfile.ReadFile(file, maxManifestBytes)
		if err != nil {
			return nil, err
		}
		if pods, err = podsIn(file, text); err != nil {
			return nil, err
		}
	}
	if _, err := a.Connect(); err != nil {
		return nil, err
	}
	if file == "" {
		report, err := a.explainNamed(ctx, args[0])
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

// explain falls back on what the pod itself says, so that it is of use while no scheduler runs.
func (a *Asker) explain(ctx context.Context, name string) (*Report, error) {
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
