package deviceconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// nodesWithin turns a missing right to watch nodes into an error.
const nodesWithin = time.Minute

// A pass reads the cluster once, and takes every DeviceConfig and node one step on.
type pass struct {
	*controller
	// configs has the oldest first.
	configs    []*config
	nodes      []metav1.PartialObjectMetadata
	daemonSets []appsv1.DaemonSet
	rivals     []rival
	modules    []unstructured.Unstructured
	hasKMM     bool
	// remembered is what the pass before had written.
	remembered map[types.UID]written

	// unsettled asks for the next pass soon.
	unsettled bool
}

func (p *pass) run(ctx context.Context) error {
	if err := p.readConfigs(ctx); err != nil || p.idle && len(p.configs) == 0 {
		return err
	}
	p.idle = false
	if err := p.readRest(ctx); err != nil {
		return err
	}
	for i := range p.nodes {
		if node := &p.nodes[i]; p.replaced[node.Name] == node.ResourceVersion {
			p.unsettled = true
			return nil
		}
	}
	p.replaced = map[string]string{}
	p.remembered, p.written = p.written, map[types.UID]written{}

	errs := []error{p.sweep(ctx)}
	for _, c := range p.configs {
		c.failure = p.prepare(ctx, c)
	}
	errs = append(errs, p.settleNodes(ctx))
	for _, c := range p.configs {
		if c.failure == nil {
			c.failure = p.finish(ctx, c)
		}
		// After a race with another writer, the status would tell of a fault that is none.
		if raced(c.failure) {
			p.unsettled = true
		} else if err := p.report(ctx, c); raced(err) || apierrors.IsNotFound(err) {
			p.unsettled = true
		} else if err = errors.Join(c.failure, err); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", c, err))
		}
	}
	err := errors.Join(errs...)
	p.idle = len(p.configs)+len(p.nodes) == 0 && err == nil
	return err
}

func raced(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// list reads and watches a kind that the cluster may not have.
func (p *pass) list(ctx context.Context, kind schema.GroupVersionKind) (items []unstructured.Unstructured, served bool, err error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind)
	err = p.live.List(ctx, &list)
	if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
		return nil, false, err
	}
	return list.Items, err == nil, p.watch(ctx, kind, err == nil)
}

func (p *pass) readConfigs(ctx context.Context) error {
	objects, _, err := p.list(ctx, configKind)
	for i := range objects {
		p.configs = append(p.configs, parse(&objects[i]))
	}
	slices.SortFunc(p.configs, func(a, b *config) int {
		return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.id, b.id))
	})
	return err
}

func (p *pass) readRest(ctx context.Context) (err error) {
	var nodes metav1.PartialObjectMetadataList
	nodes.SetGroupVersionKind(nodeKind.GroupVersion().WithKind("NodeList"))
	if len(p.configs) == 0 {
		// A cluster that does not use DeviceConfigs pays for no watch.
		err = p.live.List(ctx, &nodes, client.HasLabels{holderLabel})
	} else {
		if p.modules, p.hasKMM, err = p.list(ctx, moduleKind); err != nil {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, nodesWithin)
		defer cancel()
		err = errors.Join(p.watch(ctx, daemonSetKind, true), p.watch(ctx, nodeKind, true), p.watched.List(limited, &nodes))
	}
	if err != nil {
		return fmt.Errorf("listing and watching nodes: %w", err)
	}
	slices.SortFunc(nodes.Items, func(a, b metav1.PartialObjectMetadata) int { return cmp.Compare(a.Name, b.Name) })
	var daemonSets appsv1.DaemonSetList
	err = p.live.List(ctx, &daemonSets)
	p.nodes, p.daemonSets = nodes.Items, daemonSets.Items
	p.rivals = p.findRivals()
	return err
}

func (p *pass) config(id string) *config {
	if i := slices.IndexFunc(p.configs, func(c *config) bool { return c.id == id }); i >= 0 {
		return p.configs[i]
	}
	return nil
}

// prepare makes what must exist before the config takes a node.
func (p *pass) prepare(ctx context.Context, c *config) error {
	taken := p.findModule(c)
	stored := p.findDaemonSets(c)
	switch {
	case c.deleting():
		return p.removeObsolete(ctx, c)
	case c.invalid != nil:
		return nil
	}
	if err := p.setFinalizer(ctx, c, controllerutil.AddFinalizer); err != nil {
		return err
	}
	if !c.spec.UseInTreeDrivers {
		switch {
		case !p.hasKMM:
			return errNoKMM
		case taken != nil:
			return taken
		case !c.adopting():
			if err := p.keepDriver(ctx, c); err != nil {
				return err
			}
		}
	}
	return p.keepPlugin(ctx, c, stored)
}

// finish does what had to wait for the nodes. Things go in the order plugin, driver, recipe, node labels, finalizer.
func (p *pass) finish(ctx context.Context, c *config) error {
	switch {
	case c.deleting():
	case c.invalid != nil:
		return nil
	case c.spec.UseInTreeDrivers:
	case c.adopting() && c.open():
		return p.keepDriver(ctx, c)
	default:
		return nil
	}
	if c.retiring() && c.running+len(c.obsolete) > 0 {
		return nil
	}
	if err := p.removeDriver(ctx, c); err != nil || !c.deleting() || c.module != nil || c.held > 0 {
		return err
	}
	return p.setFinalizer(ctx, c, controllerutil.RemoveFinalizer)
}

func (p *pass) setFinalizer(ctx context.Context, c *config, change func(client.Object, string) bool) error {
	patch := client.MergeFromWithOptions(c.DeepCopy(), client.MergeFromWithOptimisticLock{})
	if !change(c.Unstructured, finalizer) {
		return nil
	}
	return client.IgnoreNotFound(p.live.Patch(ctx, c.Unstructured, patch))
}
