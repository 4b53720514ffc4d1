package hami

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
)

// HandOver is how a node learns which pod the kubelet's next Allocate call is for, since that call names none.
type HandOver string

// The kinds of HandOver, as HandOverKey spells them.
const (
	// HandOverNone is for nodes without a kubelet.
	HandOverNone HandOver = "none"
	// HandOverAgent allows one pod with the bind phase "allocating" on a node at a time.
	HandOverAgent HandOver = "agent"
	// HandOverLock names the pod in HAMi's node lock.
	HandOverLock HandOver = "hami"
)

// Node annotations.
const (
	HandOverKey = "inlay.dev/hand-over"
	LockKey     = "hami.io/mutex.lock"
	// KWOKKey has the value KWOKValue on a simulated node.
	KWOKKey, KWOKValue = "kwok.x-k8s.io/node", "fake"
)

// HandOverOf returns the hand-over of a node with registered cards.
func HandOverOf(node *corev1.Node) HandOver {
	switch stated := HandOver(node.Annotations[HandOverKey]); stated {
	case HandOverNone, HandOverAgent, HandOverLock:
		return stated
	}
	if node.Annotations[KWOKKey] == KWOKValue {
		return HandOverNone
	}
	return HandOverLock
}

// A Lock is the value of LockKey. An old one names no pod.
type Lock struct {
	Time           time.Time
	Namespace, Pod string
}

// ParseLock reads a lock in either form.
func ParseLock(value string) (Lock, error) {
	fields := strings.Split(value, ",")
	at, err := time.Parse(time.RFC3339, fields[0])
	switch {
	case err == nil && len(fields) == 1:
		return Lock{Time: at}, nil
	case err == nil && len(fields) == 3 && fields[1] != "" && fields[2] != "" && !strings.ContainsAny(value, "/%"):
		return Lock{Time: at, Namespace: fields[1], Pod: fields[2]}, nil
	}
	return Lock{}, fmt.Errorf("lock %.80q is not time,namespace,pod", value)
}

func (l Lock) String() string {
	return l.Time.UTC().Format(time.RFC3339) + "," + l.Namespace + "," + l.Pod
}

// Names reports whether the lock is that pod's.
func (l Lock) Names(pod *corev1.Pod) bool { return l.Namespace == pod.Namespace && l.Pod == pod.Name }

// ReleaseLock removes the lock of a bound pod's node, if it is that pod's.
func ReleaseLock(ctx context.Context, nodes typedcore.NodeInterface, pod *corev1.Pod) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if lock, _ := ParseLock(node.Annotations[LockKey]); !lock.Names(pod) {
			return nil
		}
		release := MetadataPatch{ResourceVersion: node.ResourceVersion, Annotations: map[string]*string{LockKey: nil}}
		_, err = nodes.Patch(ctx, node.Name, types.MergePatchType, release.JSON(), metav1.PatchOptions{})
		return err
	})
}
