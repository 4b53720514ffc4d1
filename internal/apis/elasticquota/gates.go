package elasticquota

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Gates are Koordinator's feature gates for quotas. A *Gates is a flag's value, written as "A=true,B=false".
type Gates struct {
	MultiQuotaTree, GuaranteeUsage, DisableDefaultQuota                    bool
	IgnorePodOverhead, IgnoreTerminatingPod, ImmediateIgnoreTerminatingPod bool
	// Only the webhooks read these.
	UpdateResourceKey, ParentQuotaSubmitPod, Admission, AdmissionOnUpdate bool
}

func (g *Gates) byName() map[string]*bool {
	return map[string]*bool{
		"MultiQuotaTree":                            &g.MultiQuotaTree,
		"ElasticQuotaGuaranteeUsage":                &g.GuaranteeUsage,
		"DisableDefaultQuota":                       &g.DisableDefaultQuota,
		"ElasticQuotaIgnorePodOverhead":             &g.IgnorePodOverhead,
		"ElasticQuotaIgnoreTerminatingPod":          &g.IgnoreTerminatingPod,
		"ElasticQuotaImmediateIgnoreTerminatingPod": &g.ImmediateIgnoreTerminatingPod,
		"ElasticQuotaEnableUpdateResourceKey":       &g.UpdateResourceKey,
		"SupportParentQuotaSubmitPod":               &g.ParentQuotaSubmitPod,
		"EnableQuotaAdmission":                      &g.Admission,
		"EnableQuotaAdmissionOnUpdate":              &g.AdmissionOnUpdate,
	}
}

// GateNames lists all gates in order.
func GateNames() []string { return slices.Sorted(maps.Keys(new(Gates).byName())) }

// Set implements pflag.Value.
func (g *Gates) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(item, "=")
		if name = strings.TrimSpace(name); name == "" {
			continue
		}
		gate := g.byName()[name]
		if gate == nil {
			return fmt.Errorf("%.60q is not a quota gate; they are %s", name, strings.Join(GateNames(), ", "))
		}
		var err error
		if *gate, err = strconv.ParseBool(strings.TrimSpace(value)); err != nil {
			return fmt.Errorf("gate %s is %.20q; write %[1]s=true or %[1]s=false", name, value)
		}
	}
	return nil
}

// String implements pflag.Value.
func (g *Gates) String() string {
	var on []string
	for _, name := range GateNames() {
		if *g.byName()[name] {
			on = append(on, name+"=true")
		}
	}
	return strings.Join(on, ",")
}

// Type implements pflag.Value.
func (*Gates) Type() string { return "mapStringBool" }
