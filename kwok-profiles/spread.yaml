# 5,000 nodes in five zones, and 100 Deployments of 20 pods that prefer to lie evenly over zones and nodes.
version: 1
events: false
nodes:
  - &a100 {name: a, count: 1000, card: A100, cards: 8, cpu: 128, memory: 1Ti, labels: {topology.kubernetes.io/zone: a}}
  - {<<: *a100, name: b, labels: {topology.kubernetes.io/zone: b}}
  - {<<: *a100, name: c, labels: {topology.kubernetes.io/zone: c}}
  - &h100 {name: d, count: 1000, card: H100, cards: 8, cpu: 192, memory: 2Ti, labels: {topology.kubernetes.io/zone: d}}
  - {<<: *h100, name: e, labels: {topology.kubernetes.io/zone: e}}
pods:
  - name: share
    count: 1200
    vendor: nvidia
    cpu: [2, 4, 8]
    memory: 16Gi
    cardMemoryMiB: [8192, 16384, 24576, 40000]
    cardCores: [10, 20, 30, 50]
    spread: &evenly {replicas: 20, over: [topology.kubernetes.io/zone, kubernetes.io/hostname]}
  - {name: whole, count: 600, vendor: nvidia, cpu: [8, 12, 16], memory: [32Gi, 64Gi], spread: *evenly}
  - {name: multi, count: 200, vendor: nvidia, cards: [2, 4], cpu: [16, 24, 32], memory: [128Gi, 256Gi], spread: *evenly}
