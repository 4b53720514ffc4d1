package quota

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// ArgsName is the plugin whose arguments are read from a KubeSchedulerConfiguration.
const ArgsName = "ElasticQuota"

// Args are Koordinator's ElasticQuotaArgs.
type Args struct {
	metav1.TypeMeta `json:",inline"`

	QuotaGroupNamespace  string              `json:"quotaGroupNamespace"`
	DefaultQuotaGroupMax corev1.ResourceList `json:"defaultQuotaGroupMax"`
	SystemQuotaGroupMax  corev1.ResourceList `json:"systemQuotaGroupMax"`
	MonitorAllQuotas     bool                `json:"monitorAllQuotas"`
	DelayEvictTime       metav1.Duration     `json:"delayEvictTime"`
	RevokePodInterval    metav1.Duration     `json:"revokePodInterval"`
	Policy               `json:",inline"`

	// Waiting pods are always woken from current figures, so these two change nothing.
	EnableQueueHint             bool            `json:"enableQueueHint"`
	QuotaSnapshotUpdateInterval metav1.Duration `json:"quotaSnapshotUpdateInterval"`
	// HookPlugins are compiled into Koordinator.
	HookPlugins []json.RawMessage `json:"hookPlugins"`
}

// Policy holds the arguments that are the built-in plugin's configuration.
type Policy struct {
	EnableRuntimeQuota            bool `json:"enableRuntimeQuota"`
	EnableMinQuotaScale           bool `json:"enableMinQuotaScale"`
	EnableCheckParentQuota        bool `json:"enableCheckParentQuota"`
	DisableDefaultQuotaPreemption bool `json:"disableDefaultQuotaPreemption"`
	LendUnusableShares            bool `json:"lendUnusableShares"`
}

// DefaultArgs are to be decoded over.
func DefaultArgs() Args {
	return Args{
		QuotaGroupNamespace: elasticquota.DefaultNamespace,
		DelayEvictTime:      metav1.Duration{Duration: 2 * time.Minute}, RevokePodInterval: metav1.Duration{Duration: time.Second},
		Policy: Policy{EnableRuntimeQuota: true, EnableMinQuotaScale: true, DisableDefaultQuotaPreemption: true, LendUnusableShares: true},
	}
}

// Validate returns what is out of range.
func (a *Args) Validate() error {
	if len(a.HookPlugins) > 0 {
		return errors.New("hookPlugins are compiled into Koordinator and cannot run here; load a Wasm plugin with the quota role instead")
	}
	if a.DelayEvictTime.Duration < 0 || a.RevokePodInterval.Duration < 0 {
		return fmt.Errorf("delayEvictTime is %v and revokePodInterval is %v, but neither may be negative", a.DelayEvictTime.Duration, a.RevokePodInterval.Duration)
	}
	for _, list := range []corev1.ResourceList{a.DefaultQuotaGroupMax, a.SystemQuotaGroupMax} {
		for _, name := range slices.Sorted(maps.Keys(list)) {
			if quantity := list[name]; quantity.Sign() < 0 {
				return fmt.Errorf("a built-in quota's max of %s is %s, but may not be negative", name, &quantity)
			}
		}
	}
	return nil
}

// PluginConfig returns the built-in plugin's configuration.
func (a *Args) PluginConfig(gates elasticquota.Gates) []byte {
	config, _ := json.Marshal(struct { // Booleans always encode.
		Policy
		GuaranteeUsage bool `json:"guaranteeUsage"`
	}{a.Policy, gates.GuaranteeUsage})
	return config
}

// builtIn returns a quota that always exists, as it is created.
func (a *Args) builtIn(name string) *elasticquota.ElasticQuota {
	q := elasticquota.New(a.QuotaGroupNamespace, name)
	switch name {
	case elasticquota.Root:
		q.Labels = map[string]string{elasticquota.IsParentLabel: "true", elasticquota.LendsLabel: "false", elasticquota.ParentLabel: ""}
		return q
	case elasticquota.Default:
		q.Spec.Max = a.DefaultQuotaGroupMax
	default:
		q.Spec.Max = a.SystemQuotaGroupMax
	}
	if len(q.Spec.Max) == 0 {
		unbounded := resource.MustParse("1844674407370955161")
		q.Spec.Max = corev1.ResourceList{corev1.ResourceCPU: unbounded, corev1.ResourceMemory: unbounded}
	}
	return q
}
