# scheduler_perf's SchedulingPodAffinity: 5,000 pods must share a zone with 5,000 like them that run. No node has cards.
version: 1
events: false
nodes:
  - {name: node, count: 5000, cpu: 4, memory: 32Gi, labels: {topology.kubernetes.io/zone: a}}
pods:
  - name: close
    count: 10000
    running: 5000
    cpu: 100m
    memory: 500Mi
    near: {replicas: 10000, over: topology.kubernetes.io/zone, required: true}
