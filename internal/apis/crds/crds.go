// Package crds holds, as YAML files that kubectl can apply too, the CustomResourceDefinitions and the admission
// policies that a cluster needs before Inlay runs in it. The chart has copies.
package crds

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

//go:embed *.yaml policies/*.yaml
var files embed.FS

const (
	pollInterval = 25 * time.Millisecond
	servedWithin = 2 * time.Minute
)

// Objects returns every document of the definitions' files, in order.
func Objects() ([]*unstructured.Unstructured, error) { return read("*.yaml") }

func read(pattern string) ([]*unstructured.Unstructured, error) {
	names, _ := fs.Glob(files, pattern) // The patterns are well formed.
	var objects []*unstructured.Unstructured
	for _, name := range names {
		data, err := files.ReadFile(name)
		for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(data)); err == nil; {
			var object *unstructured.Unstructured
			if err = decoder.Decode(&object); err == nil && object != nil {
				objects = append(objects, object)
			}
		}
		if !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return objects, nil
}

// Install applies the CustomResourceDefinitions, waits until they are served, and applies the other objects in order.
func Install(ctx context.Context, config *rest.Config) error { return install(ctx, config, "*.yaml") }

// InstallPolicies applies the admission policies.
func InstallPolicies(ctx context.Context, config *rest.Config) error {
	return install(ctx, config, "policies/*.yaml")
}

func install(ctx context.Context, config *rest.Config, pattern string) error {
	objects, err := read(pattern)
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	discoverer, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discoverer))

	var defined []schema.GroupKind
	var others []*unstructured.Unstructured
	var definitions errgroup.Group
	for _, object := range objects {
		if object.GetKind() != "CustomResourceDefinition" {
			others = append(others, object)
			continue
		}
		// The API server refuses a definition that lacks these.
		group, _, _ := unstructured.NestedString(object.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(object.Object, "spec", "names", "kind")
		defined = append(defined, schema.GroupKind{Group: group, Kind: kind})
		definitions.Go(func() error { return apply(ctx, client, mapper, object) })
	}
	if err := definitions.Wait(); err != nil {
		return err
	}
	for _, kind := range defined {
		err := wait.PollUntilContextTimeout(ctx, pollInterval, servedWithin, true, func(context.Context) (bool, error) {
			_, err := mapper.RESTMapping(kind)
			if err != nil {
				mapper.Reset()
			}
			return err == nil, nil
		})
		if err != nil {
			return fmt.Errorf("waiting for the API server to serve %s: %w", kind, err)
		}
	}
	for _, object := range others {
		if err := apply(ctx, client, mapper, object); err != nil {
			return err
		}
	}
	return nil
}

func apply(ctx context.Context, client dynamic.Interface, mapper meta.RESTMapper, object *unstructured.Unstructured) error {
	kind := object.GroupVersionKind()
	mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err == nil {
		_, err = client.Resource(mapping.Resource).Namespace(object.GetNamespace()).
			Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "inlay", Force: true})
	}
	if err != nil {
		return fmt.Errorf("installing %s %s: %w", kind.Kind, object.GetName(), err)
	}
	return nil
}
