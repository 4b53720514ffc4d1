# scheduler_perf's SchedulingPodAntiAffinity: 2,000 pods must each have a node without another, and 1,000 like them run. No node has cards.
version: 1
events: false
nodes:
  - {name: node, count: 5000, cpu: 4, memory: 32Gi}
pods:
  - name: alone
    count: 3000
    running: 1000
    cpu: 100m
    memory: 500Mi
    apart: {replicas: 3000, over: kubernetes.io/hostname, required: true}
