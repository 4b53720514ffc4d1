# scheduler_perf's PreemptionBasic: 1,000 nodes are full with four pods each, and 1,000 more important pods must each evict three.
version: 1
events: false
nodes:
  - {name: node, count: 1000, cpu: 4, memory: 32Gi}
pods:
  - {name: low, count: 4000, running: 4000, cpu: 900m, memory: 500Mi}
  - {name: high, count: 1000, priority: 10, cpu: 3, memory: 500Mi}
