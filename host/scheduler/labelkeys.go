package scheduler

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// shareLabelKeys returns a transform after which all nodes use one copy of each label's key. Spreading looks labels up on every
// node for every pod, and would spend a tenth of its time fetching thousands of copies from memory.
func shareLabelKeys() cache.TransformFunc {
	const mostKeys = 10_000
	keys := map[string]string{} // An informer transforms one object at a time.
	return func(object any) (any, error) {
		node, ok := object.(*corev1.Node)
		if !ok {
			return object, nil
		}
		shared := *node
		shared.Labels = make(map[string]string, len(node.Labels))
		for key, value := range node.Labels {
			if known, ok := keys[key]; ok {
				key = known
			} else if len(keys) < mostKeys {
				keys[key] = key
			}
			shared.Labels[key] = value
		}
		return &shared, nil
	}
}
