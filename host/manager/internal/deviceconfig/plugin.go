package deviceconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	agentPrefix, imagePrefix = "inlay-agent-", "inlay-plugin-"
	// restartedKey is what "kubectl rollout restart" writes, which is no drift.
	restartedKey = "kubectl.kubernetes.io/restartedAt"
)

// daemonSetKey puts an agent with its service account, and another plugin with the config's pull secret.
func (o *Options) daemonSetKey(c *config) client.ObjectKey {
	if c.spec.DevicePluginImage != "" {
		return client.ObjectKey{Namespace: c.GetNamespace(), Name: imagePrefix + c.id}
	}
	return client.ObjectKey{Namespace: cmp.Or(o.AgentNamespace, c.GetNamespace()), Name: agentPrefix + c.id}
}

// madeFor returns the id of the config that a DaemonSet was made for, if any. A DaemonSet's selector cannot drift.
func madeFor(ds *appsv1.DaemonSet) string {
	if id := ds.Spec.Selector.MatchLabels[holderLabel]; ds.Name == agentPrefix+id || ds.Name == imagePrefix+id {
		return id
	}
	return ""
}

// sweep removes the DaemonSets of configs that went without their finalizer.
func (p *pass) sweep(ctx context.Context) (err error) {
	for i := range p.daemonSets {
		if ds := &p.daemonSets[i]; madeFor(ds) != "" && p.config(madeFor(ds)) == nil {
			err = errors.Join(err, p.remove(ctx, ds))
		}
	}
	return err
}

// findDaemonSets sorts the config's, and returns the one with the right name even if it is being deleted.
func (p *pass) findDaemonSets(c *config) (stored *appsv1.DaemonSet) {
	for i := range p.daemonSets {
		switch ds := &p.daemonSets[i]; {
		case madeFor(ds) == c.id && client.ObjectKeyFromObject(ds) == p.daemonSetKey(c) && !c.retiring():
			if stored = ds; ds.DeletionTimestamp == nil {
				c.daemonSet = ds
			}
		case madeFor(ds) == c.id:
			c.obsolete = append(c.obsolete, ds)
		case metav1.IsControlledBy(ds, c) && (c.retiring() || c.spec.DevicePluginImage == ""):
			// The labeller and the exporter of AMD's first operator, whose work the agent does.
			c.obsolete = append(c.obsolete, ds)
		}
	}
	return stored
}

func (p *pass) removeObsolete(ctx context.Context, c *config) (err error) {
	for _, ds := range c.obsolete {
		err = errors.Join(err, p.remove(ctx, ds))
	}
	return err
}

func (p *pass) keepPlugin(ctx context.Context, c *config, stored *appsv1.DaemonSet) error {
	if c.retiring() {
		return p.removeObsolete(ctx, c)
	}
	// What runs is left alone unless its successor can be described.
	template, err := p.template(ctx, c)
	if err != nil {
		return err
	}
	if err := p.removeObsolete(ctx, c); err != nil {
		return err
	}
	want := p.daemonSet(c, template)
	switch {
	case stored == nil:
		// A new DaemonSet does not wait for the pods of the one before it, so every node must be asked again.
		if slices.ContainsFunc(p.nodes, func(node metav1.PartialObjectMetadata) bool { return node.Labels[runLabel] == c.id }) {
			return nil
		}
		if err := p.live.Create(ctx, want); err != nil {
			return fmt.Errorf("creating DaemonSet %s: %w", p.daemonSetKey(c), err)
		}
		c.daemonSet = want
		return nil
	case stored.DeletionTimestamp != nil:
		return nil
	}
	if at := stored.Spec.Template.Annotations[restartedKey]; at != "" {
		metav1.SetMetaDataAnnotation(&want.Spec.Template.ObjectMeta, restartedKey, at)
	}
	kept, err := p.keep(ctx, untyped(want, daemonSetKind), untyped(stored, daemonSetKind), "spec")
	if err != nil {
		return err
	}
	c.daemonSet = &appsv1.DaemonSet{}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(kept.Object, c.daemonSet)
}

func (o *Options) daemonSet(c *config, template corev1.PodTemplateSpec) *appsv1.DaemonSet {
	own := map[string]string{holderLabel: c.id}
	template.Labels = labels.Merge(template.Labels, own)
	template.Spec.NodeSelector = labels.Merge(template.Spec.NodeSelector, map[string]string{holderLabel: c.id, runLabel: c.id})
	if !c.spec.UseInTreeDrivers {
		template.Spec.NodeSelector[c.loadedLabel()] = ""
	}
	key := o.daemonSetKey(c)
	return &appsv1.DaemonSet{ObjectMeta: c.own(key.Namespace, key.Name), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: own}, Template: template,
		// There is no surge, which would be a second plugin.
		UpdateStrategy: appsv1.DaemonSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("10%"))}},
	}}
}
