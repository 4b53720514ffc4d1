package bind

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/notify"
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
	changed notify.Bell
	users   int
	// last is the pod that was bound last. It belongs to the turn's holder.
	last *corev1.Pod
}

// Changed tells the pod whose turn it is on a node that the node, or a pod on it, has changed.
func (h *HandOver) Changed(node string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if q := h.queues[node]; q != nil {
		q.changed.Ring()
		h.prune(node, q)
	}
}

// prune drops a queue without users, once its last pod has been marked or its node is gone.
func (h *HandOver) prune(node string, q *queue) {
	if q.users > 0 {
		return
	}
	if _, err := h.Nodes.Get(node); err == nil && q.last != nil {
		if pod := h.cached(q.last); pod == nil || pod.Annotations[hami.BindPhaseKey] == hami.PhaseAllocating {
			return
		}
	}
	delete(h.queues, node)
}

// join counts users into or out of a node's queue.
func (h *HandOver) join(node string, users int) *queue {
	h.mu.Lock()
	defer h.mu.Unlock()
	q := h.queues[node]
	if q == nil {
		if h.queues == nil {
			h.queues = map[string]*queue{}
		}
		q = &queue{turn: make(chan struct{}, 1), changed: notify.New()}
		h.queues[node] = q
	}
	q.users += users
	h.prune(node, q)
	return q
}

// Bind binds a pod when its node is ready for it, with further annotations besides those of its cards.
func (h *HandOver) Bind(ctx context.Context, pod *ledger.Pod, node *corev1.Node, further map[string]string) error {
	write := func() error {
		// A waiting pod's owner may change the label, and the quota that it names now has not been asked.
		if cached := h.cached(pod.Object()); cached != nil && cached.Labels[elasticquota.NameLabel] != pod.Object().Labels[elasticquota.NameLabel] {
			return errors.New("the pod's quota was changed after it had been admitted")
		}
		annotations := map[string]string{}
		maps.Copy(annotations, further)
		maps.Copy(annotations, pod.Allocation.Annotations(pod.Object(), pod.Requests, node.Name, h.Now()))
		return h.Writer.Bind(ctx, pod.Object(), node.Name, annotations)
	}
	kind := hami.HandOverOf(node)
	if kind == hami.HandOverNone || !pod.Allocation.Annotated() {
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
		return h.underLock(ctx, q, pod.Object(), node.Name, write)
	}

	err := h.await(ctx, q, pod.Object(), node.Name, func(*corev1.Node) (bool, error) {
		if err := h.checkCards(pod, node.Name); err != nil {
			return false, err
		}
		return !h.allocating(node.Name) && !h.failedUnmarked(ctx, q.last), nil
	})
	if err == nil {
		q.last, err = pod.Object(), write()
	}
	// The next pod looks for this one in the cache, so keep the turn until it shows there.
	for deadline := h.Now().Add(h.Timeout); err == nil && ctx.Err() == nil && h.Now().Before(deadline); {
		if cached := h.cached(pod.Object()); cached == nil || cached.Spec.NodeName != "" {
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
		pod := h.cached(held.Object())
		if pod != nil && pod.Spec.NodeName == name && pod.Status.Phase != corev1.PodRunning &&
			pod.Annotations[hami.BindPhaseKey] == hami.PhaseAllocating && h.Now().Sub(hami.BindTime(pod)) < h.Timeout {
			return true
		}
	}
	return false
}

// checkCards refuses a card that has gone out of use while its pod waited.
func (h *HandOver) checkCards(pod *ledger.Pod, name string) error {
	node := h.Ledger.Node(name)
	for i, request := range pod.Requests {
		for _, share := range pod.Allocation[i] {
			if node == nil {
				return errors.New("the node was deleted while the pod waited for it")
			}
			if at := node.Find(request.Vendor, share.CardID); at < 0 || node.Cards[at].Unavailable != "" {
				return fmt.Errorf("card %s went out of use while the pod waited for its node", share.CardID)
			}
		}
	}
	return nil
}

// failedUnmarked reports whether the kubelet has failed a pod without the agent's having marked it. The agent is
// then probably dead, and the next pod would fail too. The cache has no failed pods.
func (h *HandOver) failedUnmarked(ctx context.Context, pod *corev1.Pod) bool {
	if pod == nil || h.cached(pod) != nil {
		return false
	}
	var now *corev1.Pod
	err := h.Writer.do(ctx, func(ctx context.Context) (err error) {
		now, err = h.Writer.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		return err
	})
	return err == nil && now.UID == pod.UID && now.Status.Phase == corev1.PodFailed &&
		now.Annotations[hami.BindPhaseKey] == hami.PhaseAllocating && h.Now().Sub(hami.BindTime(now)) < h.Timeout
}
