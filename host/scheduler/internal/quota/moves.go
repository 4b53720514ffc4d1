package quota

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
)

// Consents reports whether a placed pod's owner has allowed moves. The pod's own label goes before its quota's.
func (m *Manager) Consents(pod *corev1.Pod) bool {
	if value, stated := pod.Labels[elasticquota.MovableLabel]; stated {
		return value == "true"
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.pods[pod.UID]
	return e != nil && e.account != nil && e.account.object != nil && e.account.object.Labels[elasticquota.MovableLabel] == "true"
}

// Suppose is Admit for pods that do not exist yet.
func (m *Manager) Suppose(r Request) (*Admission, error) {
	if !m.open.Load() {
		return nil, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle()
	for _, pod := range r.Pods {
		m.setPod(pod)
		defer m.removePod(pod.UID)
	}
	return m.admit(r)
}
