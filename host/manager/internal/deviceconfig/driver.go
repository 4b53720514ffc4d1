package deviceconfig

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	kmmPrefix = "kmm.node.kubernetes.io/"

	defaultDriversVersion = "el9-6.1.1"
	// KMM fills in the names with a dollar sign.
	defaultDriversImage = "image-registry.openshift-image-registry.svc:5000/$MOD_NAMESPACE/amd_gpu_kmm_modules:%s-$KERNEL_VERSION"
	loaderAccount       = "amd-gpu-operator-kmm-module-loader"
	kernelModule        = "amdgpu"
	// moduleNameLimit is what KMM's webhook allows for a Module's namespace and name together.
	moduleNameLimit = 40
)

var (
	moduleKind    = schema.GroupVersionKind{Group: "kmm.sigs.x-k8s.io", Version: "v1beta1", Kind: "Module"}
	configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")

	errNoKMM = errors.New("an out-of-tree driver needs Kernel Module Management, and the cluster does not serve " +
		"modules.kmm.sigs.x-k8s.io/v1beta1; install KMM, or set useInTreeDrivers")

	//go:embed driver.Dockerfile
	recipe string
)

// loadedLabel is on the nodes where KMM has loaded the config's driver.
func (c *config) loadedLabel() string {
	return kmmPrefix + c.GetNamespace() + "." + c.moduleName + ".ready"
}

// moduleNameFor returns the config's own name, or if that is too long for KMM, its start and a digest.
func moduleNameFor(namespace, name string) string {
	const digestLength = 6
	room := moduleNameLimit - len(namespace)
	switch {
	case len(name) <= room:
		return name
	case room < digestLength:
		return ""
	}
	start := strings.TrimRight(name[:max(0, room-digestLength-1)], ".-")
	return strings.TrimPrefix(fmt.Sprintf("%s-%.*x", start, digestLength/2, sha256.Sum256([]byte(name))), "-")
}

func (c *config) recipeName() string { return "dockerfile-" + c.GetName() }

// adopting is whether the Module is still as AMD's first operator made it. It may select the holder's label only once
// the nodes have that, or KMM would unload the driver.
func (c *config) adopting() bool {
	if c.module == nil {
		return false
	}
	_, selects, _ := unstructured.NestedString(c.module.Object, "spec", "selector", holderLabel)
	return !selects && c.module.GetLabels()[holderLabel] == ""
}

func (c *config) wantedModule() *unstructured.Unstructured {
	type object = map[string]any
	version := cmp.Or(c.spec.DriversVersion, defaultDriversVersion)
	selector := object{}
	for key, value := range labels.Merge(c.spec.Selector, labels.Set{holderLabel: c.id}) {
		selector[key] = value
	}
	// KMM keeps the driver off a node with a taint that the Module does not tolerate, and unloads it on a cordon.
	tolerations := []any{object{"operator": string(corev1.TolerationOpExists)}}
	spec := object{"selector": selector, "tolerations": tolerations, "moduleLoader": object{
		"serviceAccountName": loaderAccount,
		"container": object{
			"modprobe": object{"moduleName": kernelModule, "firmwarePath": "firmwareDir/updates"},
			"kernelMappings": []any{object{
				"regexp":               "^.+$",
				"containerImage":       cmp.Or(c.spec.DriversImage, fmt.Sprintf(defaultDriversImage, version)),
				"inTreeModuleToRemove": kernelModule,
				"build": object{
					"dockerfileConfigMap": object{"name": c.recipeName()},
					"buildArgs":           []any{object{"name": "DRIVERS_VERSION", "value": version}},
				},
			}},
		},
	}}
	if name := c.spec.ImageRepoSecret.Name; name != "" {
		spec["imageRepoSecret"] = object{"name": name}
	}
	module := untyped(&metav1.PartialObjectMetadata{ObjectMeta: c.own(c.GetNamespace(), c.moduleName)}, moduleKind)
	module.Object["spec"] = spec
	return module
}

func notOwn(object *unstructured.Unstructured) error {
	return fmt.Errorf("%s %s exists, and is not this DeviceConfig's; delete it, or give the DeviceConfig another name",
		object.GetKind(), client.ObjectKeyFromObject(object))
}

// findModule returns an error if the Module's name is taken. A Module that has the config's own name keeps it even
// if that is too long, since a new one would mean unloading the driver.
func (p *pass) findModule(c *config) (taken error) {
	for i := range p.modules {
		switch module := &p.modules[i]; {
		case module.GetNamespace() != c.GetNamespace():
		case module.GetName() == c.GetName() && c.owns(module):
			c.module, c.moduleName = module, c.GetName()
			return nil
		case module.GetName() != c.moduleName:
		case c.owns(module):
			c.module = module
		default:
			taken = notOwn(module)
		}
	}
	if c.moduleName == "" && !c.spec.UseInTreeDrivers && c.invalid == nil {
		c.invalid = fmt.Errorf("KMM allows %d characters for a Module's namespace and name together; use a shorter namespace, or set useInTreeDrivers", moduleNameLimit)
	}
	return taken
}

// storedRecipe returns nil if there is none.
func (p *pass) storedRecipe(ctx context.Context, c *config) (*unstructured.Unstructured, error) {
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(configMapKind)
	if err := p.live.Get(ctx, client.ObjectKey{Namespace: c.GetNamespace(), Name: c.recipeName()}, stored); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return stored, nil
}

func (p *pass) keepDriver(ctx context.Context, c *config) error {
	stored, err := p.storedRecipe(ctx, c)
	if err != nil {
		return err
	} else if stored != nil && !c.owns(stored) {
		return notOwn(stored)
	}
	want := &corev1.ConfigMap{ObjectMeta: c.own(c.GetNamespace(), c.recipeName()), Data: map[string]string{"dockerfile": recipe}}
	if _, err := p.keep(ctx, untyped(want, configMapKind), stored, "data"); err != nil {
		return err
	}
	if c.module == nil || c.module.GetDeletionTimestamp() == nil {
		c.module, err = p.keep(ctx, c.wantedModule(), c.module, "spec")
	}
	return err
}

// removeDriver removes the Module, which KMM keeps until it has unloaded the driver, and in a later pass the recipe.
func (p *pass) removeDriver(ctx context.Context, c *config) error {
	if c.module != nil {
		return p.remove(ctx, c.module)
	}
	stored, err := p.storedRecipe(ctx, c)
	if stored == nil || !c.owns(stored) {
		return err
	}
	return p.remove(ctx, stored)
}
