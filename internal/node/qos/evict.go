package qos

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const requestTimeout = 5 * time.Second

// evict goes one pod at a time, since a refusal changes which others are needed. It returns false if the plugin must
// be asked again.
func (c *cycle) evict(ctx context.Context, evictions []*abi.QosEviction) bool {
	for _, eviction := range evictions {
		pod, rule := c.pods[eviction.Pod], c.rules[eviction.Rule]
		if c.evicted[pod.UID] || len(c.Evicted) >= int(c.query.MaxEvictions) {
			continue
		}
		err := c.step(Evict, false, func() error { return c.post(ctx, pod, rule.Action.GraceSeconds) })
		switch {
		case err == nil:
			c.evicted[pod.UID], c.Evicted = true, append(c.Evicted, Evicted{pod, rule.Action.GraceSeconds})
			c.Events.Eventf(pod, nil, corev1.EventTypeWarning, "Evicted", "Evict", "Rule %s found %s above %d", rule.Name, rule.Metric, rule.Watermark)
			continue
		case apierrors.IsNotFound(err):
			// It has gone by itself, which relieves the node just the same.
			c.evicted[pod.UID] = true
			continue
		case apierrors.IsTooManyRequests(err):
			c.Events.Eventf(pod, nil, corev1.EventTypeNormal, "EvictionRefused", "Evict", "Rule %s would evict the pod: %.300s", rule.Name, err)
		default:
			c.fail(fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err))
			if !refusal(err) {
				c.query.MaxEvictions = uint32(len(c.Evicted))
			}
		}
		c.query.Pods[eviction.Pod].Refused = true
		return false
	}
	return true
}

// refusal reports whether the pod is sure to stay. After any other error it may be going, and another pod must not
// go in its place.
func refusal(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && !apierrors.IsTimeout(err) && !apierrors.IsServerTimeout(err) && !apierrors.IsConflict(err) &&
		!apierrors.IsUnexpectedServerError(err)
}

func (c *cycle) post(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// A StatefulSet's next pod has the same name.
	options := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if graceSeconds != crane.OwnGrace {
		options.GracePeriodSeconds = &graceSeconds
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options}
	return c.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction)
}
