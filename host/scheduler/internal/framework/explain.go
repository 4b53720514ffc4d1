package framework

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	fwk "k8s.io/kube-scheduler/framework"
	pluginnames "k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
)

// Explain fills a report by trying a pod on every node. It returns the node that the pod would get, or "".
func (f *Framework) Explain(ctx context.Context, a *Attempt, report *explanation.Report) (string, error) {
	pod := a.Pod.Object()
	if err := cmp.Or(f.begin(a), f.refresh(ctx)); err != nil {
		return "", err
	}
	profile, state := a.profile, a.state
	allowed, status, narrowers := profile.RunPreFilterPlugins(ctx, state, pod)
	if status.IsRejected() {
		report.Notes = append(report.Notes, status.Plugin()+" refuses it: "+status.Message())
		return "", nil
	}
	infos, err := f.snapshot.List()
	if err = cmp.Or(status.AsError(), err); err != nil {
		return "", err
	}
	infos = slices.SortedFunc(slices.Values(infos), func(a, b fwk.NodeInfo) int { return strings.Compare(a.Node().Name, b.Node().Name) })
	refusals, nearest := map[[2]string]*explanation.Refusal{}, math.Inf(1)
	for _, info := range infos {
		name := info.Node().Name
		status := fwk.NewStatus(fwk.Unschedulable, "the pod names other nodes").WithPlugin(strings.Join(slices.Sorted(maps.Keys(narrowers)), ", "))
		if allowed.AllNodes() || allowed.NodeNames.Has(name) || a.Nodes != nil && !a.Nodes.Has(name) {
			status = profile.RunFilterPluginsWithNominatedPods(ctx, state, pod, info)
		}
		if status.IsSuccess() {
			continue
		} else if !status.IsRejected() {
			return "", status.AsError()
		}
		a.filter(name)
		by, forRoom := f.refuser(a, name, status)
		// A filter may list the same reasons in any order.
		reason := strings.TrimSuffix(strings.Join(slices.Sorted(slices.Values(status.Reasons())), ", "), " ("+by+")")
		key := [2]string{by, reason}
		if refusals[key] == nil {
			refusals[key] = &explanation.Refusal{By: by, Reason: reason, Example: name}
		}
		refusals[key].Nodes++
		if node := f.Ranker.Node(name); node != nil {
			distance, lacks := node.Shortfall(a.Pod)
			if !forRoom {
				distance++
			}
			if distance < nearest {
				nearest, report.Nearest = distance, &explanation.Miss{Node: name, By: by, Reason: reason, Lacks: lacks}
			}
		}
	}
	report.Nodes, report.Refusals = len(infos), commonest(refusals)
	for node := range a.ranking.Accepted() {
		if name := node.Object.Name; !a.filtered.Has(name) {
			return f.explainChoice(a, name, report), nil
		}
	}
	return "", nil
}

// explainChoice is given the plugins' best node among those that pass, and returns the one that the pod would get.
func (f *Framework) explainChoice(a *Attempt, node string, report *explanation.Report) string {
	rules, malformed := f.index.Read(a.Pod.Object(), &a.profile.Profile)
	if malformed == nil && !rules.Indifferent() {
		nodes, totals := f.Ranker.Nodes(), a.ranking.Totals(nil)
		for i := range nodes {
			if a.filtered.Has(nodes[i].Object.Name) {
				totals[i] = math.Inf(-1)
			}
		}
		if positions := rules.Choose(totals); positions != nil {
			node = nodes[positions[0]].Object.Name
		}
	}
	if a.Pod.Ordered {
		report.Notes = append(report.Notes, "its claims' order of preference is not part of these scores, and may favour another node")
	} else if malformed == nil && rules.Weighs() {
		report.Notes = append(report.Notes, "soft preferences were weighed against these scores, and are not part of them")
	}
	report.Nearest, report.Decision = nil, a.Decision(node)
	return node
}

// refuser names the plugin or filter behind a status, and reports whether all that it wants is room.
func (f *Framework) refuser(a *Attempt, node string, status *fwk.Status) (name string, forRoom bool) {
	if status.Plugin() != Name {
		return "filter " + status.Plugin(), status.Plugin() == pluginnames.NodeResourcesFit
	}
	if verdict, _ := f.judge(a, node); verdict.Refuser != "" { // It has just answered.
		return "plugin " + verdict.Refuser, verdict.Cards
	}
	return Name, true
}

// commonest folds the rare reasons into one, since a plugin can give each node its own.
func commonest(all map[[2]string]*explanation.Refusal) (refusals []explanation.Refusal) {
	const most = 30
	for _, r := range slices.SortedFunc(maps.Values(all), func(a, b *explanation.Refusal) int {
		return cmp.Or(b.Nodes-a.Nodes, strings.Compare(a.Example, b.Example))
	}) {
		if len(refusals) < most {
			refusals = append(refusals, *r)
		} else {
			last := &refusals[most-1]
			last.By, last.Reason, last.Nodes = "various", "other reasons", last.Nodes+r.Nodes
		}
	}
	return refusals
}
