# scheduler_perf's TopologySpreading: 5,000 pods must lie evenly over three zones, beside 5,000 others that run. No node has cards.
version: 1
events: false
nodes:
  - &node {name: a, count: 1667, cpu: 4, memory: 32Gi, labels: {topology.kubernetes.io/zone: a}}
  - {<<: *node, name: b, labels: {topology.kubernetes.io/zone: b}}
  - {<<: *node, name: c, count: 1666, labels: {topology.kubernetes.io/zone: c}}
pods:
  - {name: other, count: 5000, running: 5000, cpu: 100m, memory: 500Mi}
  - name: even
    count: 5000
    cpu: 100m
    memory: 500Mi
    spread: {replicas: 5000, over: topology.kubernetes.io/zone, maxSkew: 5, required: true}
