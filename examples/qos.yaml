# Batch pods are throttled while the node's CPU is over 80% busy, and evicted if they outgrow their share of a card.
apiVersion: ensurance.crane.io/v1alpha1
kind: AvoidanceAction
metadata: {name: throttle}
spec:
  coolDownSeconds: 60
  throttle:
    cpuThrottle: {stepCPURatio: 25, minCPURatio: 10}
---
apiVersion: ensurance.crane.io/v1alpha1
kind: AvoidanceAction
metadata: {name: evict}
spec:
  eviction: {terminationGracePeriodSeconds: 30}
---
apiVersion: ensurance.crane.io/v1alpha1
kind: PodQOS
metadata: {name: batch}
spec:
  labelSelector:
    matchLabels: {tier: batch}
  allowedActions: [throttle, evict]
---
apiVersion: ensurance.crane.io/v1alpha1
kind: NodeQOS
metadata: {name: watermarks}
spec:
  nodeQualityProbe:
    nodeLocalGet: {}
  rules:
    - name: cpu
      metricRule: {name: cpu_total_utilization, value: 80}
      avoidanceThreshold: 2
      restoreThreshold: 2
      actionName: throttle
    - name: card-share
      metricRule: {name: pod_gpu_memory_share_utilization, value: 100}
      avoidanceThreshold: 3
      actionName: evict
