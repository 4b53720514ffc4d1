package deviceconfig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

// marks are a node's holderLabel and runLabel.
type marks struct{ holder, run string }

func marksOf(node metav1.Object) marks {
	return marks{node.GetLabels()[holderLabel], node.GetLabels()[runLabel]}
}

// A site is a node during a pass.
type site struct {
	metav1.Object
	marks
	// rival is the DaemonSet of another device plugin that selects the node.
	rival string
	// plugins asks the API server for the device plugins' pods on it.
	plugins func() ([]corev1.Pod, error)
}

// settleNodes fails only the configs that a node in trouble concerns, and returns the trouble that concerns none.
func (p *pass) settleNodes(ctx context.Context) (unowned error) {
	failures := map[*config]error{}
	for i := range p.nodes {
		node := &p.nodes[i]
		s := site{Object: node, marks: marksOf(node), rival: p.rivalOn(node)}
		s.plugins = func() ([]corev1.Pod, error) { return p.pluginsOn(ctx, node.Name) }
		next, err := p.step(s)
		if err == nil && next != s.marks {
			err = p.mark(ctx, node, next)
		}
		if err == nil {
			continue
		}
		err = fmt.Errorf("node %s: %w", node.Name, err)
		if c := cmp.Or(p.config(s.holder), p.config(next.holder)); c == nil {
			unowned = err
		} else if failures[c] == nil || raced(failures[c]) {
			failures[c] = err
		}
	}
	for c, err := range failures {
		c.failure = cmp.Or(c.failure, err)
	}
	return unowned
}

// step returns the node's next marks, and counts the node for the configs that it concerns.
func (p *pass) step(s site) (next marks, err error) {
	var heirs []*config
	for _, c := range p.configs {
		if c.open() && s.rival == "" && c.selects(s) {
			heirs = append(heirs, c)
		}
	}
	switch holder := p.config(s.holder); {
	case s.holder == "":
		next, err = claim(s, heirs)
	case holder != nil && !holder.deleting() && holder.selects(s):
		next, err = p.serve(s, holder)
	default:
		next, err = p.release(s, holder, heirs)
	}
	for _, c := range p.configs {
		if !c.selects(s) {
			continue
		}
		c.selected++
		if s.rival != "" {
			c.conflicts = append(c.conflicts, fmt.Sprintf("%s has the device plugin of DaemonSet %s", s.GetName(), s.rival))
		} else if holder := p.config(next.holder); holder != nil && holder != c && holder.selects(s) {
			c.conflicts = append(c.conflicts, fmt.Sprintf("%s belongs to %s", s.GetName(), holder))
		} else if next.holder != "" && next.holder != c.id {
			c.waits = append(c.waits, fmt.Sprintf("%s is being given up by %s", s.GetName(), next.holder))
		}
	}
	return next, err
}

// claim gives a free node to the oldest heir, unless it only lost its label and has another's plugin.
func claim(s site, heirs []*config) (marks, error) {
	if len(heirs) == 0 {
		return marks{}, nil
	}
	heir := heirs[0]
	if len(heirs) > 1 {
		pods, err := s.plugins()
		if err != nil {
			return s.marks, err
		}
		if i := slices.IndexFunc(heirs, func(c *config) bool { return c.id == s.run || podOf(c.id, pods) != nil }); i >= 0 {
			heir = heirs[i]
		}
	}
	// Pods are looked at only after the label is stored, as until then the chart's DaemonSet may add one.
	return marks{holder: heir.id}, nil
}

// serve lets the holder's plugin run whenever it would be the only one.
func (p *pass) serve(s site, c *config) (marks, error) {
	stopped, running := marks{holder: c.id}, marks{c.id, c.id}
	switch {
	case c.sound() && c.retiring():
		return stopped, p.noteLeaving(s, c)
	case s.rival != "":
		// The rival knows nothing of these labels, so it has its way. The driver stays.
		return stopped, nil
	case !c.sound():
		return s.marks, nil
	case c.daemonSet == nil:
		return stopped, nil
	case s.run == c.id:
		if _, loaded := s.GetLabels()[c.loadedLabel()]; !loaded && !c.spec.UseInTreeDrivers {
			c.waits = append(c.waits, s.GetName()+" waits for KMM to load the driver")
		}
		return running, nil
	}
	pods, err := s.plugins()
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, c.daemonSet) }); i >= 0 {
		p.waitFor(s, c, &pods[i])
	} else if err == nil {
		return running, nil
	}
	return stopped, err
}

// release takes the node from its holder, which is nil if it is gone, once nothing of that one is left there.
func (p *pass) release(s site, c *config, heirs []*config) (marks, error) {
	stopped := marks{holder: s.holder}
	if c == nil {
		c = &config{Unstructured: &unstructured.Unstructured{}, id: s.holder}
	}
	before := c.running
	if err := p.noteLeaving(s, c); err != nil || c.running > before {
		c.held++
		return stopped, err
	}
	if _, loaded := s.GetLabels()[c.loadedLabel()]; c.module != nil && (loaded || c.deleting()) {
		c.held++
		c.waits = append(c.waits, s.GetName()+" waits for KMM to unload the driver")
		return stopped, nil
	}
	switch {
	case len(heirs) == 0:
		return marks{}, nil
	case c.deleting():
		return stopped, nil
	}
	// The label is never missing in between, which would bring the chart's agent back.
	return marks{holder: heirs[0].id}, nil
}

// noteLeaving counts the node if the config's plugin may still be on it.
func (p *pass) noteLeaving(s site, c *config) error {
	if s.run != "" {
		c.running++
		return nil
	}
	pods, err := s.plugins()
	if pod := podOf(c.id, pods); pod != nil {
		c.running++
		p.waitFor(s, c, pod)
	}
	return err
}

func (p *pass) waitFor(s site, c *config, pod *corev1.Pod) {
	c.waits = append(c.waits, fmt.Sprintf("%s waits for pod %s/%s to end", s.GetName(), pod.Namespace, pod.Name))
	p.unsettled = true
}

func podOf(id string, pods []corev1.Pod) *corev1.Pod {
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Labels[holderLabel] == id }); i >= 0 {
		return &pods[i]
	}
	return nil
}

// mark fails with a conflict unless the node is as the pass saw it.
func (p *pass) mark(ctx context.Context, node *metav1.PartialObjectMetadata, next marks) error {
	// In these, nil removes a key.
	var changes struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Labels          map[string]*string `json:"labels"`
			Annotations     map[string]*string `json:"annotations,omitempty"`
		} `json:"metadata"`
	}
	m := &changes.Metadata
	m.ResourceVersion, m.Labels = node.ResourceVersion, map[string]*string{holderLabel: nil, runLabel: nil}
	for key, value := range map[string]string{holderLabel: next.holder, runLabel: next.run} {
		if value != "" {
			m.Labels[key] = &value
		}
	}
	// An agent that stops leaves its cards registered as unhealthy, which would hide another plugin's from the scheduler.
	if c := p.config(next.run); c != nil && c.spec.DevicePluginImage != "" && node.Annotations[hami.HandOverKey] == string(hami.HandOverAgent) {
		m.Annotations = map[string]*string{hami.HandOverKey: nil, hami.TopologyKey: nil, p.amd.RegisterKey: nil}
	}
	patch, _ := json.Marshal(changes) // Strings always encode.
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	target.SetGroupVersionKind(nodeKind)
	err := p.live.Patch(ctx, target, client.RawPatch(types.MergePatchType, patch))
	if err == nil || apierrors.IsConflict(err) {
		p.replaced[node.Name] = node.ResourceVersion
	}
	p.unsettled = true
	return client.IgnoreNotFound(err)
}
