package test

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// A podHistory is every version of every pod in a scenario.
type podHistory struct {
	mu       sync.Mutex
	versions []podVersion
}

type podVersion struct {
	*corev1.Pod
	seen time.Time
	gone bool
}

func recordPods(s *sim) *podHistory {
	h := &podHistory{}
	watcher, err := s.CoreV1().Pods("").Watch(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	go func() {
		for event := range watcher.ResultChan() {
			if pod, isPod := event.Object.(*corev1.Pod); isPod {
				h.mu.Lock()
				h.versions = append(h.versions, podVersion{pod, time.Now(), event.Type == watch.Deleted})
				h.mu.Unlock()
			}
		}
	}()
	return h
}

// first returns each pod's first version that matches.
func (h *podHistory) first(matches func(podVersion) bool) (found []podVersion) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, v := range h.versions {
		if matches(v) && !slices.ContainsFunc(found, func(earlier podVersion) bool { return earlier.UID == v.UID }) {
			found = append(found, v)
		}
	}
	return found
}

// await waits for n pods that have matched at some time.
func (r *quotaRig) await(n int, what string, matches func(podVersion) bool) (found []podVersion) {
	r.t.Helper()
	r.eventually(what, func() bool {
		found = r.first(matches)
		return len(found) >= n
	})
	return found
}

func (r *quotaRig) awaitRunning(name string) podVersion {
	r.t.Helper()
	return r.await(1, name+" runs", func(v podVersion) bool { return v.Name == name && v.runs() })[0]
}

// awaitRefusal waits until a pod has been told something.
func (r *quotaRig) awaitRefusal(name, words string) podVersion {
	r.t.Helper()
	return r.await(1, name+" is told "+words, func(v podVersion) bool { return v.Name == name && v.told(words) })[0]
}

// evicted names the pods that have begun to go.
func (h *podHistory) evicted() (names []string) {
	for _, v := range h.first(func(v podVersion) bool { return v.gone || v.DeletionTimestamp != nil }) {
		names = append(names, v.Name)
	}
	return names
}

func (v podVersion) runs() bool { return running(*v.Pod) }

func (v podVersion) refusal() *corev1.PodCondition {
	for _, c := range v.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return &c
		}
	}
	return nil
}

func (v podVersion) told(words string) bool {
	return v.refusal() != nil && strings.Contains(v.refusal().Message, words)
}
