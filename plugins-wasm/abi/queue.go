package abi

// Waits reports whether the workload has pods that need a node.
func (x *Workload) Waits() bool { return x.Obstacle != Obstacle_OBSTACLE_UNSPECIFIED }

// Runs reports whether the workload has started. A group that has lost a member both runs and waits.
func (x *Workload) Runs() bool { return x.Start != 0 }

// Label returns the value of a pod label that the manifest lists, or "".
func (x *Workload) Label(key string) string { return lookup(x.Labels, key) }

// Annotation returns the value of a pod annotation that the manifest lists, or "".
func (x *Workload) Annotation(key string) string { return lookup(x.Annotations, key) }

// MoveBudgetAfter returns what may be spent on moves for a workload that has waited for so long.
func (x *Decision) MoveBudgetAfter(seconds int64) float64 {
	return x.GetMoveBudget() + x.GetMoveBudgetPerSecond()*float64(max(seconds, 0))
}

// MoveCostAfter returns what it costs to move a workload that has run for so long, or 0 if it is not to be moved.
func (x *Decision) MoveCostAfter(seconds int64) float64 {
	return x.GetMoveCost() + x.GetMoveCostPerSecond()*float64(max(seconds, 0))
}

// WorkloadView returns what a plugin with this manifest is sent of a workload.
func (x *Manifest) WorkloadView(workload *Workload) *Workload {
	view := workload.CloneVT()
	view.Labels, view.Annotations = listed(view.Labels, x.PodLabels), listed(view.Annotations, x.PodAnnotations)
	if !x.PodNamespace {
		view.Namespace = ""
	}
	return view
}
