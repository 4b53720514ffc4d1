package elasticquota

import (
	"errors"
	"fmt"
)

// ErrNoQuota is CheckQueue's answer for a name that no quota has.
var ErrNoQuota = errors.New("there is no ElasticQuota of that name")

// CheckQueue returns why the queue of another scheduler cannot stand for the quota of its name, or nil. The rules on
// namespaces are those of NameLabel.
func (x *Index) CheckQueue(namespace, name string) error {
	switch q := x.ByName[name]; {
	case q == nil:
		return ErrNoQuota
	case q.IsParent() && !x.gates.ParentQuotaSubmitPod:
		return errors.New("the quota of that name holds quotas rather than pods")
	case x.check(namespace, name) != nil:
		return fmt.Errorf("the quota of that name does not take pods of namespace %s", namespace)
	}
	return nil
}
