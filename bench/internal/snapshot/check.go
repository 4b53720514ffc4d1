package snapshot

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

func checkCounts(nodes, pods, quotas int) error {
	if nodes > workload.MaxNodes || pods > workload.MaxPods || quotas > workload.MaxQuotas {
		return fmt.Errorf("there are %d nodes, %d pods and %d quotas, but the limits are %d, %d and %d",
			nodes, pods, quotas, workload.MaxNodes, workload.MaxPods, workload.MaxQuotas)
	}
	return nil
}

func (s *Snapshot) checkSize() error { return checkCounts(len(s.Nodes), len(s.Pods), len(s.Quotas)) }

// checkOutline refuses what would take minutes or gigabytes to decode. It keeps next to nothing of what it reads.
func checkOutline(data []byte) error {
	var counts struct{ Nodes, Pods, Quotas []struct{} }
	if err := json.Unmarshal(data, &counts); err != nil {
		return err
	}
	if err := checkCounts(len(counts.Nodes), len(counts.Pods), len(counts.Quotas)); err != nil {
		return err
	}
	type resources struct{ Requests, Limits amounts }
	return json.Unmarshal(data, &struct {
		outlineOfDRA
		Nodes, Pods, Quotas, ResourceQuotas []struct {
			Status struct{ Capacity, Allocatable amounts }
			Spec   struct {
				Min, Max, Hard, Overhead   amounts
				Resources                  resources
				InitContainers, Containers []struct{ Resources resources }
			}
		}
	}{})
}

// amounts checks a resource list.
type amounts struct{}

func (*amounts) UnmarshalJSON(data []byte) error {
	var list map[string]json.RawMessage
	if err := json.Unmarshal(data, &list); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(list)) {
		if err := checkAmount(fmt.Sprintf("resource %.64q", name), list[name]); err != nil {
			return err
		}
	}
	return nil
}

// capacity checks an amount of a device.
type capacity struct{}

func (*capacity) UnmarshalJSON(data []byte) error { return checkAmount("a device's capacity", data) }

func checkAmount(what string, data []byte) error {
	if quantity, err := configfile.Quantity(data); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	} else if quantity.Sign() < 0 {
		return fmt.Errorf("%s is %s, but may not be negative", what, &quantity)
	}
	return nil
}

// outlineOfDRA has the places of its amounts.
type outlineOfDRA struct {
	ResourceSlices []struct {
		Spec struct {
			SharedCounters []outlineOfCounters
			Devices        []struct {
				ConsumesCounters []outlineOfCounters
				Capacity         map[string]struct {
					Value         capacity
					RequestPolicy struct {
						Default     *capacity
						ValidValues []capacity
						ValidRange  struct{ Min, Max, Step *capacity }
					}
				}
			}
		}
	}
	ResourceClaims []struct {
		Spec struct {
			Devices struct {
				Requests []struct {
					Exactly        outlineOfRequest
					FirstAvailable []outlineOfRequest
				}
			}
		}
		Status struct {
			Allocation struct {
				Devices struct {
					Results []struct{ ConsumedCapacity amounts }
				}
			}
		}
	}
}

type (
	outlineOfCounters struct {
		Counters map[string]struct{ Value capacity }
	}
	outlineOfRequest struct{ Capacity struct{ Requests amounts } }
)

// An object is a pointer to an API struct.
type object[T any] interface {
	*T
	metav1.Object
}

func key(o metav1.Object) string {
	return strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")
}

// check finds in an edited file what the memory engine, which validates nothing, would take in silence.
func (s *Snapshot) check() (err error) {
	keysOf(&err, "priorityClasses", s.PriorityClasses, nil)
	namespaces, nodes := keysOf(&err, "namespaces", s.Namespaces, nil), keysOf(&err, "nodes", s.Nodes, nil)
	keysOf(&err, "quotas", s.Quotas, namespaces)
	keysOf(&err, "resourceQuotas", s.ResourceQuotas, namespaces)
	keysOf(&err, "disruptionBudgets", s.DisruptionBudgets, namespaces)
	if unknown := s.checkPodGroups(func(groups []*PodGroup) { keysOf(&err, "podGroups", groups, namespaces) }); unknown != nil {
		return unknown
	}
	keysOf(&err, "deviceClasses", s.DeviceClasses, nil)
	keysOf(&err, "deviceTaintRules", s.DeviceTaintRules, nil)
	keysOf(&err, "resourceSlices", s.ResourceSlices, nil)
	claims := keysOf(&err, "resourceClaims", s.ResourceClaims, namespaces)
	if keysOf(&err, "pods", s.Pods, namespaces); err != nil {
		return err
	}
	for _, pod := range s.Pods {
		if len(pod.Spec.Containers) == 0 {
			return fmt.Errorf("pod %.80q has no containers", key(pod))
		}
		if node := pod.Spec.NodeName; node != "" && !nodes.Has(node) {
			return fmt.Errorf("pod %.80q is on node %.80q, which is not among the nodes; remove its nodeName to have it placed again", key(pod), node)
		}
		for _, name := range claimsOf(pod) {
			if pod.Spec.NodeName != "" && !claims.Has(pod.Namespace+"/"+name) {
				return fmt.Errorf("pod %.80q runs with claim %.80q, which is not among the resourceClaims", key(pod), name)
			}
		}
	}
	return nil
}

// keysOf keeps the first fault in err. Objects that are not namespaced come with nil namespaces.
func keysOf[T any, P object[T]](err *error, list string, objects []P, namespaces sets.Set[string]) sets.Set[string] {
	keys := sets.New[string]()
	for i := 0; i < len(objects) && *err == nil; i++ {
		switch o := objects[i]; {
		case o == nil || o.GetName() == "":
			*err = fmt.Errorf("entry %d of %s has no name", i+1, list)
		case keys.Has(key(o)):
			*err = fmt.Errorf("%s has %.80q twice", list, key(o))
		case namespaces == nil && o.GetNamespace() != "":
			*err = fmt.Errorf("%s has %.80q, but those have no namespace", list, key(o))
		case namespaces != nil && !namespaces.Has(o.GetNamespace()):
			*err = fmt.Errorf("%s has %.80q, whose namespace is not among the namespaces", list, key(o))
		default:
			keys.Insert(key(o))
		}
	}
	return keys
}
