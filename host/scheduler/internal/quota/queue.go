package quota

import "github.com/inlay-scheduler/inlay/internal/apis/elasticquota"

// CheckQueue is [elasticquota.Index.CheckQueue].
func (m *Manager) CheckQueue(namespace, name string) error {
	if !m.open.Load() {
		return elasticquota.ErrNoQuota
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle()
	return m.index.CheckQueue(namespace, name)
}
