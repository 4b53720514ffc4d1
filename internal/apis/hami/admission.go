package hami

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// A pod or a namespace with the label WebhookLabel set to WebhookIgnore opts out of the pod webhook.
const (
	WebhookLabel  = "hami.io/webhook"
	WebhookIgnore = "ignore"
)

// Admission is the part of a vendor that only the webhooks read.
type Admission struct {
	// Parts matches the resources as which a device plugin offers fixed parts of cards.
	Parts *regexp.Regexp
	// DefaultCount is given to a container that asks for a share and no count.
	DefaultCount int64
	// NeedsCount leaves a pod that has only such a share with its own scheduler.
	NeedsCount bool

	// NVIDIA's container runtime and HAMi's library act on these. CorePolicy is "force", "disable" or empty.
	RuntimeClass, CorePolicy string
	OverwriteEnv             bool
}

var (
	nvidiaAdmission = Admission{Parts: regexp.MustCompile(`^nvidia\.com/(mig-.+|gpu\.shared)$`), DefaultCount: 1}
	dcuAdmission    = Admission{NeedsCount: true}
	amdAdmission    = Admission{Parts: regexp.MustCompile(`^amd\.com/[a-z]px_nps[0-9]+$`)}
)

// withAdmissionFields adds the keys that only HAMi's section for NVIDIA has.
func (v *Vendor) withAdmissionFields(fields configfile.Fields) configfile.Fields {
	if v.Word != string(hal.NVIDIA) {
		return fields
	}
	maps.Copy(fields, configfile.Fields{
		"defaultGPUNum": func(n configfile.Value) { v.DefaultCount = n.Int(0, MaxCards) },
		"overwriteEnv":  func(n configfile.Value) { v.OverwriteEnv = n.Bool() },
		"runtimeClassName": func(n configfile.Value) {
			if v.RuntimeClass = n.Text(); v.RuntimeClass != "" && len(validation.IsDNS1123Subdomain(v.RuntimeClass)) > 0 {
				n.Fail("%s is %.80q; write the name of a RuntimeClass, such as nvidia", n.Key, v.RuntimeClass)
			}
		},
		"gpuCorePolicy": func(n configfile.Value) {
			switch policy := n.Text(); policy {
			case "force", "disable":
				v.CorePolicy = policy
			case "default", "":
			default:
				n.Fail("%s is %.40q; write default, force or disable", n.Key, policy)
			}
		},
	})
	return fields
}

// cardResources leaves out the priority, which takes nothing of a card.
func (v *Vendor) cardResources() []corev1.ResourceName {
	return append([]corev1.ResourceName{v.Count, v.Memory, v.MemoryPercent, v.Cores}, v.Koordinator...)
}

// IsPart reports whether a resource counts MIG instances or partitions of the vendor's cards.
func (v *Vendor) IsPart(name corev1.ResourceName) bool {
	return v.Parts != nil && v.Parts.MatchString(string(name))
}

// Reserved returns, in order, the vendor's cards, shares and parts of which a container asks for an amount other
// than 0, in its limits or its requests.
func (v *Vendor) Reserved(container *corev1.Container) (names []corev1.ResourceName) {
	for _, list := range []corev1.ResourceList{container.Resources.Limits, container.Resources.Requests} {
		for name, amount := range list {
			if name != "" && !amount.IsZero() && (slices.Contains(v.cardResources(), name) || v.IsPart(name)) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Reserves reports whether any of a pod's containers, init containers included, has reserved something of any vendor.
func (vs Vendors) Reserves(pod *corev1.Pod) bool {
	for row := range Rows(pod) {
		if slices.ContainsFunc(vs, func(v *Vendor) bool { return len(v.Reserved(ContainerAt(pod, row))) > 0 }) {
			return true
		}
	}
	return false
}

// ReservationPattern returns a regular expression for the names that Reserved looks for.
func (vs Vendors) ReservationPattern() string {
	var names, parts []string
	for _, v := range vs {
		for _, name := range v.cardResources() {
			if name != "" {
				names = append(names, regexp.QuoteMeta(string(name)))
			}
		}
		if v.Parts != nil {
			parts = append(parts, v.Parts.String())
		}
	}
	return strings.Join(append(parts, "^("+strings.Join(names, "|")+")$"), "|")
}
