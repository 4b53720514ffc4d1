package bind

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/hami"
)

// recheck is how often a waiting pod looks again when no event tells it to.
const recheck = time.Second

// HandOver binds pods with named cards to a node one at a time, because the kubelet's Allocate call names no
// pod. Pods queue per node, and hold no write slot while they wait.
type HandOver struct {
	Writer *Writer
	Ledger *ledger.Ledger
	Nodes  corelisters.NodeLister
	Pods   corelisters.PodLister
	// Serves reports whether this scheduler places the pod.
	Serves func(*corev1.Pod) bool
	// Timeout is how long a node may take over one pod before the next goes ahead anyway.
	Timeout time.Duration
	Now     func() time.Time

	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	// turn is a lock that is granted in the order asked for.
	turn    chan struct{}
	changed chan struct{}
	users   int
}

// Changed tells the pod whose turn it is on a node that the node, or a pod on it, has changed.
func (h *HandOver) Changed(node string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if q := h.queues[node]; q != nil {
		select {
		case q.changed <- struct{}{}:
		default:
		}
	}
}

// join counts users into or out of a node's queue, which exists only while it has some.
func (h *HandOver) join(node string, users int) *queue {
	h.mu.Lock()
	defer h.mu.Unlock()
	q := h.queues[node]
	if q == nil {
		if h.queues == nil {
			h.queues = map[string]*queue{}
		}
		q = &queue{turn: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
		h.queues[node] = q
	}
	if q.users += users; q.users == 0 {
		delete(h.queues, node)
	}
	return q
}

// Bind binds a pod when its node is ready for it.
func (h *HandOver) Bind(ctx context.Context, pod *ledger.Pod, node *corev1.Node) error {
	write := func() error {
		annotations := pod.Allocation.Annotations(pod.Object, pod.Requests, node.Name, h.Now())
		return h.Writer.Bind(ctx, pod.Object, node.Name, annotations)
	}
	kind := hami.HandOverOf(node)
	if kind == hami.HandOverNone || !pod.Allocation.NamesCards() {
		return write()
	}

	q := h.join(node.Name, +1)
	defer h.join(node.Name, -1)
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if kind == hami.HandOverLock {
		return h.underLock(ctx, q, pod.Object, node.Name, write)
	}

	err := h.await(ctx, q, pod.Object, node.Name, func(*corev1.Node) (bool, error) { return !h.allocating(node.Name), nil })
	if err == nil {
		err = write()
	}
	// The next pod looks for this one in the cache, so keep the turn until it shows there.
	for deadline := h.Now().Add(h.Timeout); err == nil && ctx.Err() == nil && h.Now().Before(deadline); {
		if cached := h.cached(pod.Object); cached == nil || cached.Spec.NodeName != "" {
			break
		}
		sleep(ctx, recheck, q.changed)
	}
	return err
}

// await calls ready after each change until it agrees or fails, or the pod or the node is gone.
func (h *HandOver) await(ctx context.Context, q *queue, pod *corev1.Pod, name string, ready func(*corev1.Node) (bool, error)) error {
	for ctx.Err() == nil {
		if cached := h.cached(pod); cached == nil || cached.DeletionTimestamp != nil {
			return errors.New("the pod was deleted while it waited for its node")
		}
		node, err := h.Nodes.Get(name)
		if err != nil {
			return fmt.Errorf("waiting for the node: %w", err)
		}
		if done, err := ready(node); done || err != nil {
			return err
		}
		sleep(ctx, recheck, q.changed)
	}
	return ctx.Err()
}

// cached returns the latest version of a pod, or nil if it is gone or has finished.
func (h *HandOver) cached(pod *corev1.Pod) *corev1.Pod {
	if cached, err := h.Pods.Pods(pod.Namespace).Get(pod.Name); err == nil && cached.UID == pod.UID {
		return cached
	}
	return nil
}

// allocating reports whether the node's agent has yet to mark a bound pod.
func (h *HandOver) allocating(name string) bool {
	node := h.Ledger.Node(name)
	if node == nil {
		return false
	}
	for _, held := range node.Pods {
		pod := h.cached(held.Object)
		if pod != nil && pod.Spec.NodeName == name && pod.Status.Phase != corev1.PodRunning &&
			pod.Annotations[hami.BindPhaseKey] == hami.PhaseAllocating && h.Now().Sub(hami.BindTime(pod)) < h.Timeout {
			return true
		}
	}
	return false
}
