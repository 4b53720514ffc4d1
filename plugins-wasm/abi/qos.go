package abi

// Bounds on a QosPlan.
const (
	// NoQuota is the CPU quota of a container without a limit.
	NoQuota = -1
	// MinQuota is the least CPU quota that the kernel takes, in microseconds.
	MinQuota = 1000
	// MaxStateBytes is the most state that the host keeps for a node.
	MaxStateBytes = 1 << 20
)

// QuotaBelow reports whether the CPU quota a is tighter than b.
func QuotaBelow(a, b int64) bool { return a != NoQuota && (b == NoQuota || a < b) }

// Label returns the value of a node label that the manifest lists, or "".
func (x *QosQuery) Label(key string) string { return lookup(x.Labels, key) }

// Annotation returns the value of a node annotation that the manifest lists, or "".
func (x *QosQuery) Annotation(key string) string { return lookup(x.Annotations, key) }

// Label returns the value of a label that the manifest lists, or "".
func (x *QosPod) Label(key string) string { return lookup(x.Labels, key) }

// Annotation returns the value of an annotation that the manifest lists, or "".
func (x *QosPod) Annotation(key string) string { return lookup(x.Annotations, key) }

// Card returns the pod's part in a card, or nil if it has none.
func (x *QosPod) Card(id string) *CardUse {
	for _, use := range x.Cards {
		if use.CardId == id {
			return use
		}
	}
	return nil
}

// High reports whether a sample is above the rule's watermark.
func (x *QosRule) High(sample *Sample) bool { return sample.Value > x.Watermark }

// QosView returns what a plugin with this manifest is sent of a query.
func (x *Manifest) QosView(query *QosQuery) *QosQuery {
	view := query.CloneVT()
	view.Labels, view.Annotations = listed(view.Labels, x.NodeLabels), listed(view.Annotations, x.NodeAnnotations)
	for _, pod := range view.Pods {
		pod.Labels, pod.Annotations = listed(pod.Labels, x.PodLabels), listed(pod.Annotations, x.PodAnnotations)
		if !x.PodNamespace {
			pod.Namespace = ""
		}
	}
	return view
}
