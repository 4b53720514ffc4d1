package memapi

import (
	"context"
	"encoding/json"
	"sync"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

type customStore = store[unstructured.Unstructured, *unstructured.Unstructured]

// customResources serves every resource that it is asked for, without a definition.
type customResources struct {
	client *Client
	mu     sync.Mutex
	stores map[schema.GroupVersionResource]*customStore
}

// Dynamic returns the cluster's custom resources. Lists and watches ignore selectors, and patches are merge patches.
func (c *Client) Dynamic() dynamic.Interface { return &c.custom }

// IsWatchListSemanticsUnSupported makes informers list before they watch.
func (*customResources) IsWatchListSemanticsUnSupported() bool { return true }

func (c *customResources) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stores == nil {
		c.stores = map[schema.GroupVersionResource]*customStore{}
	}
	if c.stores[resource] == nil {
		c.stores[resource] = newStore[unstructured.Unstructured](c.client, resource.Resource)
	}
	return custom{store: c.stores[resource]}
}

type custom struct {
	dynamic.ResourceInterface
	store     *customStore
	namespace string
}

func (c custom) Namespace(namespace string) dynamic.ResourceInterface {
	return custom{store: c.store, namespace: namespace}
}

func (c custom) Create(_ context.Context, object *unstructured.Unstructured, _ metav1.CreateOptions, _ ...string) (*unstructured.Unstructured, error) {
	object = object.DeepCopy()
	object.SetNamespace(c.namespace)
	return c.store.create(object, nil)
}

func (c custom) Get(_ context.Context, name string, _ metav1.GetOptions, _ ...string) (*unstructured.Unstructured, error) {
	return c.store.get(c.namespace, name)
}

func (c custom) Patch(_ context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*unstructured.Unstructured, error) {
	return c.store.change(c.namespace, name, func(object *unstructured.Unstructured) (watch.EventType, error) {
		encoded, err := json.Marshal(object.Object)
		if err == nil {
			encoded, err = jsonpatch.MergePatch(encoded, patch)
		}
		if err == nil {
			*object = unstructured.Unstructured{}
			err = object.UnmarshalJSON(encoded)
		}
		return watch.Modified, err
	})
}

func (c custom) Delete(_ context.Context, name string, _ metav1.DeleteOptions, _ ...string) error {
	_, err := c.store.change(c.namespace, name, func(object *unstructured.Unstructured) (watch.EventType, error) {
		*object = *object.DeepCopy()
		return watch.Deleted, nil
	})
	return err
}

func (c custom) holds(object *unstructured.Unstructured) bool {
	return c.namespace == "" || object.GetNamespace() == c.namespace
}

func (c custom) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	items, meta := c.store.list(c.holds)
	list := &unstructured.UnstructuredList{Items: items}
	list.SetResourceVersion(meta.ResourceVersion)
	return list, nil
}

func (c custom) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return c.store.watch(ctx, options, c.holds)
}
