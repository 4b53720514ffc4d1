package dashboard

import (
	"context"
	"slices"
	"strings"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

type nodePanel struct {
	Closed string `json:"closed"`
	Taints string `json:"taints"`
	Cards  []load `json:"cards,omitempty"`
	// KeptFor names a pod of each workload for which room is kept here.
	KeptFor []string `json:"keptFor,omitempty"`
}

func (c *cluster) nodePanel(name string, workloads []*workload) *nodePanel {
	i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name })
	if i < 0 {
		return nil
	}
	panel := &nodePanel{Closed: c.nodes[i].closed, Taints: c.nodes[i].taints, Cards: c.loads[name]}
	for _, w := range workloads {
		if slices.Contains(w.KeptOn, name) {
			panel.KeptFor = append(panel.KeptFor, w.Pod)
		}
	}
	return panel
}

// A podPanel has neither Running nor Waiting for a pod that has ended.
type podPanel struct {
	Quota    string                `json:"quota"`
	Running  *running              `json:"running,omitempty"`
	Decision *explanation.Decision `json:"decision,omitempty"`
	Waiting  *workload             `json:"waiting,omitempty"`
}

func (c *cluster) podPanel(name string, workloads []*workload) *podPanel {
	p := c.byName[name]
	if p == nil {
		return nil
	}
	panel := &podPanel{Quota: c.quotaOf(p), Decision: p.decision}
	if p.node != "" {
		panel.Running = new(c.running(p))
	} else if i := slices.IndexFunc(workloads, func(w *workload) bool { return slices.Contains(w.members, p) }); i >= 0 {
		panel.Waiting = workloads[i]
	}
	return panel
}

// explained is what "inlayctl explain" says of a pod.
type explained struct {
	*explanation.Report
	// Figures are the rows of its quota's table, headings first.
	Figures [][]string `json:"figures,omitempty"`
	Problem string     `json:"problem,omitempty"`
}

func (d *Dashboard) explain(ctx context.Context, pod string) explained {
	namespace, name, _ := strings.Cut(pod, "/")
	report, err := explanation.Through(d.Dynamic, namespace, 3*patience).Pod(ctx, name)
	if err != nil {
		return explained{Problem: clip("There is no explanation, because " + err.Error() + ".")}
	}
	return explained{Report: report, Figures: report.Quota.Figures()}
}
