package plugin

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	pluginnames "k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/internal/explanation"
)

const dryRunKey fwk.StateKey = Name + "/dry"

// A dryRun in the cycle's state makes PreFilter leave no trace.
type dryRun struct{ standing *quota.Standing }

func (d *dryRun) Clone() fwk.StateData { return d }

func dryRunIn(state fwk.CycleState) *dryRun {
	data, _ := state.Read(dryRunKey) // It is absent in a real attempt.
	dry, _ := data.(*dryRun)
	return dry
}

// Explain fills a report by trying a pod on every node. No attempt may be under way, and the profile's snapshot
// must be current.
func (p *Plugin) Explain(ctx context.Context, profile framework.Framework, pod *corev1.Pod, report *explanation.Report) error {
	standing, done, err := p.Books.Suppose(pod)
	defer done()
	if err != nil {
		return err
	}
	if standing.Named() || standing != nil && standing.Reason != "" {
		summaries, err := p.Books.Summaries(standing.Quota(), false)
		if s := summaries[standing.Quota()]; err == nil && s != nil {
			report.Quota = &explanation.Quota{Name: s.Name, Min: s.Min, Max: s.Max, Runtime: s.Runtime, Used: s.Used, Request: s.Request}
		}
	}
	admitted := !standing.Refused()
	if !admitted {
		// The nodes are still tried, to tell whether the quota is all that is in the way.
		report.Quota = cmp.Or(report.Quota, &explanation.Quota{Name: standing.Quota()})
		report.Quota.Refusal, standing = standing.Reason, nil
	}
	state := framework.NewCycleState()
	state.Write(dryRunKey, &dryRun{standing})
	allowed, status, narrowers := profile.RunPreFilterPlugins(ctx, state, pod)
	if status.IsRejected() {
		report.Notes = append(report.Notes, status.Plugin()+" refuses it: "+status.Message())
		return nil
	}
	c, err := cycleOf(state)
	if err = cmp.Or(status.AsError(), err); err != nil {
		return err
	}
	infos, err := profile.SnapshotSharedLister().NodeInfos().List()
	if err != nil {
		return err
	}
	infos = slices.SortedFunc(slices.Values(infos), func(a, b fwk.NodeInfo) int { return strings.Compare(a.Node().Name, b.Node().Name) })
	refusals, nearest, passed := map[[2]string]*explanation.Refusal{}, math.Inf(1), map[string]bool{}
	for _, info := range infos {
		name := info.Node().Name
		status := fwk.NewStatus(fwk.Unschedulable, "the pod names other nodes").WithPlugin(strings.Join(slices.Sorted(maps.Keys(narrowers)), ", "))
		if allowed.AllNodes() || allowed.NodeNames.Has(name) {
			status = profile.RunFilterPluginsWithNominatedPods(ctx, state, pod, info)
		}
		if passed[name] = status.IsSuccess(); passed[name] {
			continue
		} else if !status.IsRejected() {
			return status.AsError()
		}
		c.filter(name)
		by, forRoom := p.refuser(state, info, status)
		reason := strings.TrimSuffix(status.Message(), " ("+by+")")
		key := [2]string{by, reason}
		if refusals[key] == nil {
			refusals[key] = &explanation.Refusal{By: by, Reason: reason, Example: name}
		}
		refusals[key].Nodes++
		if node := p.Ranker.Node(name); node != nil {
			distance, lacks := node.Shortfall(c.pod)
			if !forRoom {
				distance++
			}
			if distance < nearest {
				nearest, report.Nearest = distance, &explanation.Miss{Node: name, By: by, Reason: reason, Lacks: lacks}
			}
		}
	}
	report.Nodes, report.Refusals = len(infos), commonest(refusals)
	for node := range c.ranking.Accepted() {
		if name := node.Object.Name; passed[name] {
			if report.Nearest, report.Decision = nil, c.top(name); admitted {
				report.State, report.Node = explanation.Fits, name
			}
			if hasPreferences(pod) {
				report.Notes = append(report.Notes, "its soft preferences are not part of these scores, and may favour another node")
			}
			break
		}
	}
	return nil
}

// refuser names the plugin or filter behind a status, and reports whether all that it wants is room.
func (p *Plugin) refuser(state fwk.CycleState, info fwk.NodeInfo, status *fwk.Status) (name string, forRoom bool) {
	if status.Plugin() != Name {
		return "filter " + status.Plugin(), status.Plugin() == pluginnames.NodeResourcesFit
	}
	if verdict, _ := p.judge(state, info); verdict.Refuser != "" { // It has just answered.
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
