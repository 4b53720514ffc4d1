package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/inlay-scheduler/inlay/internal/apis/crds"
)

type definition = apiextensionsv1.CustomResourceDefinition

var definitions = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

const (
	ownGroup       = "inlay.dev"
	releaseNameKey = "meta.helm.sh/release-name"
	reapply        = "Apply Inlay's from deploy/chart/definitions"
)

func toDefinition(object *unstructured.Unstructured) (*definition, error) {
	d := &definition{}
	return d, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, d)
}

func (c *cluster) checkCRDs(ctx context.Context, f *findings) error {
	objects, err := crds.Objects()
	if err != nil {
		return err
	}
	objects = slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() != "CustomResourceDefinition" })
	present, byOwner := 0, map[string][]*definition{}
	for _, object := range objects {
		want, err := toDefinition(object)
		if err != nil {
			return err
		}
		stored, err := c.custom.Resource(definitions).Get(ctx, want.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err) && c.installed() && want.Spec.Group == ownGroup:
			f.fail("The CRD %s is missing. %s.", want.Name, reapply)
			continue
		case apierrors.IsNotFound(err) && c.installed():
			f.note("The CRD %s is missing, so that kind cannot be used. %s if you want it.", want.Name, reapply)
			continue
		case apierrors.IsNotFound(err):
			continue
		case err != nil:
			return cannot("get customresourcedefinitions", err)
		}
		have, err := toDefinition(stored)
		if err != nil {
			return err
		}
		present++
		compare(want, have, f)
		if owner := c.otherOwner(want, have); owner != "" {
			byOwner[owner] = append(byOwner[owner], have)
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(byOwner)) {
		var names, groups []string
		for _, d := range byOwner[owner] {
			names, groups = append(names, d.Name), append(groups, d.Spec.Group)
		}
		slices.Sort(groups)
		f.note("The chart leaves %s to %s. Uninstalling that may delete every object of these kinds. With helm template or Argo CD, list %s in crds.skip.",
			some(names), owner, some(slices.Compact(groups)))
	}
	f.summary = fmt.Sprintf("%d of the %d that Inlay uses exist", present, len(objects))
	return nil
}

// otherOwner returns "" for a definition that came from Inlay.
func (c *cluster) otherOwner(want, have *definition) string {
	release := have.Annotations[releaseNameKey]
	description := func(d *definition) string {
		if len(d.Spec.Versions) == 0 || d.Spec.Versions[0].Schema == nil || d.Spec.Versions[0].Schema.OpenAPIV3Schema == nil {
			return ""
		}
		return d.Spec.Versions[0].Schema.OpenAPIV3Schema.Description
	}
	switch {
	case want.Spec.Group == ownGroup, release != "" && c.scheduler != nil && release == c.scheduler.Annotations[releaseNameKey]:
		return ""
	case release != "":
		return "the Helm release " + have.Annotations["meta.helm.sh/release-namespace"] + "/" + release
	case description(have) != description(want):
		return "the project that installed them"
	}
	return ""
}

func compare(want, have *definition, f *findings) {
	ours := want.Spec.Versions[0]
	i := slices.IndexFunc(have.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Served && v.Name == ours.Name })
	switch {
	case i < 0:
		f.fail("The CRD %s does not serve %s, so Inlay sees none of its objects. Install a release of its owner that does, or replace it with Inlay's.", have.Name, ours.Name)
		return
	case have.Spec.Scope != want.Spec.Scope:
		f.fail("The CRD %s has the scope %s, but Inlay needs %s. Save its objects, delete it, and let the chart install its own.", have.Name, have.Spec.Scope, want.Spec.Scope)
		return
	}
	theirs := have.Spec.Versions[i]
	var dropped []string
	if theirs.Schema != nil && theirs.Schema.OpenAPIV3Schema != nil {
		dropped = droppedFields("", ours.Schema.OpenAPIV3Schema, theirs.Schema.OpenAPIV3Schema)
	}
	switch {
	case len(dropped) > 0 && want.Spec.Group == ownGroup:
		f.fail("The CRD %s is an older Inlay's, and drops %s. %s.", have.Name, some(dropped), reapply)
	case len(dropped) > 0:
		f.note("The CRD %s drops %s, which Inlay reads or writes. %s to use them.", have.Name, some(dropped), reapply)
	}
	hasStatus := func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return v.Subresources != nil && v.Subresources.Status != nil
	}
	if len(ours.Schema.OpenAPIV3Schema.Properties["status"].Properties) > 0 && hasStatus(ours) != hasStatus(theirs) {
		f.note("The CRD %s differs in its status subresource, so Inlay cannot write that status. %s once its owner is gone.", have.Name, reapply)
	}
}

// droppedFields lists the fields of one schema that the API server would prune under another.
func droppedFields(path string, want, have *apiextensionsv1.JSONSchemaProps) (dropped []string) {
	if want.Items != nil && want.Items.Schema != nil && have.Items != nil && have.Items.Schema != nil {
		return droppedFields(path, want.Items.Schema, have.Items.Schema)
	}
	open := have.XPreserveUnknownFields != nil && *have.XPreserveUnknownFields || have.AdditionalProperties != nil
	for _, name := range slices.Sorted(maps.Keys(want.Properties)) {
		ours := want.Properties[name]
		if theirs, listed := have.Properties[name]; listed {
			dropped = append(dropped, droppedFields(path+name+".", &ours, &theirs)...)
		} else if !open && (path != "" || name == "spec" || name == "status") {
			dropped = append(dropped, path+name)
		}
	}
	return dropped
}
