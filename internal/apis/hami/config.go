package hami

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/internal/apis/dra"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const maxConfigBytes = 1 << 20

var validWord = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]{0,23}$`)

// WithConfigFile returns the vendors as changed by HAMi's device configuration. Sections for other vendors and
// keys for other programs are skipped. Inlay's own "inlay" section may add vendors and DRA drivers.
func (vs Vendors) WithConfigFile(path string) (Vendors, error) {
	data, err := configfile.ReadFile(path, maxConfigBytes)
	if err != nil {
		return nil, err
	}
	return vs.WithConfig(path, data)
}

// WithConfig is WithConfigFile for a file that has been read. The path is for errors.
func (vs Vendors) WithConfig(path string, data []byte) (Vendors, error) {
	root, err := configfile.ParseYAML(path, data)
	if err != nil {
		return nil, err
	}
	var result, added Vendors
	var drivers dra.Drivers
	sections := configfile.Fields{
		"inlay": func(section configfile.Value) {
			section.Read(configfile.Fields{
				"version": func(v configfile.Value) { v.Int(1, 1) },
				"vendors": func(list configfile.Value) {
					list.OneOrMore(func(v configfile.Value) { added = append(added, readVendor(v)) })
				},
				"drivers": func(list configfile.Value) {
					list.OneOrMore(func(v configfile.Value) { drivers = append(drivers, dra.ReadDriver(v)) })
				},
			})
		},
		"apiVersion": func(v configfile.Value) {
			v.Fail("this is a Kubernetes object; give the file inside the ConfigMap, device-config.yaml")
		},
	}
	for _, vendor := range vs {
		changed := *vendor
		result = append(result, &changed)
		sections[vendor.Section] = func(section configfile.Value) { section.ReadKnown(changed.withAdmissionFields(changed.hamiFields())) }
	}
	if root.ReadKnown(sections); root.Err() != nil {
		return nil, root.Err()
	}
	result = append(result, added...)
	for _, driver := range drivers {
		err = cmp.Or(err, result.setDriver(driver))
	}
	if err := cmp.Or(err, result.Validate()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}

func qualifiedName[T ~string](target *T) func(configfile.Value) {
	return func(v configfile.Value) {
		name := v.Text()
		if name != "" && !isQualified(name) {
			v.Fail("%s is %.80q; write a name like example.com/gpu", v.Key, name)
		}
		*target = cmp.Or(T(name), *target)
	}
}

func isQualified(name string) bool {
	return strings.Contains(name, "/") && len(validation.IsQualifiedName(name)) == 0
}

func (v *Vendor) hamiFields() configfile.Fields {
	return configfile.Fields{
		"resourceCountName":            qualifiedName(&v.Count),
		"resourceMemoryName":           qualifiedName(&v.Memory),
		"resourceMemoryPercentageName": qualifiedName(&v.MemoryPercent),
		"resourceCoreName":             qualifiedName(&v.Cores),
		"resourcePriorityName":         qualifiedName(&v.Priority),
		"defaultMemory":                func(n configfile.Value) { v.DefaultMemory = n.Int(0, math.MaxInt32) },
		"defaultCores":                 func(n configfile.Value) { v.DefaultCores = int32(n.Int(0, 100)) },
		"memoryFactor":                 func(n configfile.Value) { v.MemoryFactor = max(1, n.Int(0, 1<<20)) },
	}
}

func readVendor(entry configfile.Value) *Vendor {
	v := &Vendor{DefaultCores: 100, MemoryFactor: 1, Slots: 10, Mode: defaultMode}
	fields := v.hamiFields()
	fields["name"] = func(n configfile.Value) { v.Word = n.Text() }
	fields["computeUnits"] = func(n configfile.Value) { v.ComputeUnits = n.Bool() }
	for key, target := range map[string]*string{
		"registerAnnotation": &v.RegisterKey, "handshakeAnnotation": &v.HandshakeKey,
		"allocatedAnnotation": &v.AllocatedKey, "toAllocateAnnotation": &v.ToAllocateKey,
		"useTypeAnnotation": &v.UseTypeKey, "nouseTypeAnnotation": &v.AvoidTypeKey,
		"useUUIDAnnotation": &v.UseIDKey, "nouseUUIDAnnotation": &v.AvoidIDKey,
		"numaBindAnnotation": &v.NUMABindKey, "modelLabel": &v.ModelLabel, "memoryLabel": &v.MemoryLabel,
	} {
		fields[key] = qualifiedName(target)
	}
	entry.Read(fields)
	if !validWord.MatchString(v.Word) || v.Count == "" {
		entry.Fail("a vendor needs a name of letters and digits, and a resourceCountName")
	}
	word := strings.ToLower(v.Word)
	domain, _, _ := strings.Cut(string(v.Count), "/")
	for target, fallback := range map[*string]string{
		&v.RegisterKey:   "hami.io/node-" + word + "-register",
		&v.AllocatedKey:  "hami.io/" + word + "-devices-allocated",
		&v.ToAllocateKey: "hami.io/" + word + "-devices-to-allocate",
		&v.UseTypeKey:    domain + "/use-gputype", &v.AvoidTypeKey: domain + "/nouse-gputype",
		&v.UseIDKey: domain + "/use-gpuuuid", &v.AvoidIDKey: domain + "/nouse-gpuuuid",
		&v.NUMABindKey: domain + "/numa-bind",
	} {
		*target = cmp.Or(*target, fallback)
	}
	return v
}

// Validate checks that every resource name is well formed, and that no name or annotation is used twice.
func (vs Vendors) Validate() error {
	var seen []string
	for _, v := range vs {
		names := []string{v.Word, v.RegisterKey, v.AllocatedKey, v.ToAllocateKey}
		for _, resource := range append([]corev1.ResourceName{v.Count}, v.ShareResources()...) {
			if !isQualified(string(resource)) {
				return fmt.Errorf("vendor %s has the resource name %.80q; write a name like example.com/gpu", v.Word, resource)
			}
			names = append(names, string(resource))
		}
		for _, name := range names {
			if slices.Contains(seen, name) {
				return fmt.Errorf("%s is used twice; each vendor needs its own names", name)
			}
			seen = append(seen, name)
		}
	}
	return nil
}
