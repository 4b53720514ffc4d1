package podgroup

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// RunTimeKey is an annotation of pods that states for how long they run at most, as a duration such as 2h.
const RunTimeKey = "inlay.dev/run-time"

// RunTime returns the shorter of a pod's stated run time and its activeDeadlineSeconds, or 0 if it has neither. With an
// error the result is still the best reading.
func RunTime(pod *corev1.Pod) (limit time.Duration, err error) {
	if seconds := pod.Spec.ActiveDeadlineSeconds; seconds != nil {
		const most = 1 << 32
		limit = time.Duration(min(*seconds, most)) * time.Second
	}
	text, given := pod.Annotations[RunTimeKey]
	if !given {
		return limit, nil
	}
	stated, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || stated < time.Second {
		return limit, fmt.Errorf("annotation %s is %.40q; write a second or more, such as 90m or 36h", RunTimeKey, text)
	}
	if limit == 0 {
		return stated, nil
	}
	return min(limit, stated), nil
}
