package elasticquota

import corev1 "k8s.io/api/core/v1"

// Prefix begins each of Koordinator's keys.
const Prefix = "quota.scheduling.koordinator.sh/"

// Labels of quotas.
const (
	ParentLabel            = Prefix + "parent"
	IsParentLabel          = Prefix + "is-parent"
	LendsLabel             = Prefix + "allow-lent-resource"
	TreeLabel              = Prefix + "tree-id"
	IsRootLabel            = Prefix + "is-root"
	IgnoreDefaultTreeLabel = Prefix + "ignore-default-tree"
	ProfileLabel           = Prefix + "profile"
	ForceUpdateLabel       = Prefix + "allow-force-update"
)

// Labels of pods.
const (
	NameLabel        = Prefix + "name"
	PreemptibleLabel = Prefix + "preemptible"
)

// Annotations that users write.
const (
	WeightKey        = Prefix + "shared-weight"
	NamespacesKey    = Prefix + "namespaces"
	StrictKeysKey    = Prefix + "max-strict-check-resource-keys"
	AdmissionKey     = Prefix + "admission"
	TotalKey         = Prefix + "total-resource"
	UnschedulableKey = Prefix + "unschedulable-resource"
	ResourceKeysKey  = Prefix + "resource-keys"
)

// Annotations that the scheduler writes.
const (
	RuntimeKey               = Prefix + "runtime"
	RequestKey               = Prefix + "request"
	ChildRequestKey          = Prefix + "child-request"
	GuaranteedKey            = Prefix + "guaranteed"
	AllocatedKey             = Prefix + "allocated"
	NonPreemptibleRequestKey = Prefix + "non-preemptible-request"
	NonPreemptibleUsedKey    = Prefix + "non-preemptible-used"
	// WaitingKey is how many of a quota's own pods have no node. Absent means none.
	WaitingKey = "inlay.dev/waiting-pods"
)

// The quotas that always exist, and where they are kept unless configured otherwise.
const (
	Root    = "koordinator-root-quota"
	Default = "koordinator-default-quota"
	System  = "koordinator-system-quota"

	DefaultNamespace = "koordinator-system"
)

// IsBuiltIn reports whether a quota of that name always exists.
func IsBuiltIn(name string) bool { return name == Root || name == Default || name == System }

// GPUMilli counts whole and shared cards of every vendor alike: 1000 is one card, and a share is the larger of
// its memory and core fractions.
const GPUMilli corev1.ResourceName = "inlay.dev/gpu-milli"
