# 1,000 nodes where services share with batch jobs and notebooks. Within ten minutes each job bursts far past its
# request, some leak memory, and some notebooks outgrow their share of a card.
version: 1
events: false
nodes:
  - {name: a100, count: 1000, card: A100, cards: 2, cpu: 32, memory: 256Gi}
pods:
  - name: serve
    count: 3000
    vendor: nvidia
    cpu: 8
    memory: 48Gi
    cardMemoryMiB: 32768
    load: {cpu: 5, memory: 40Gi, cardMemoryMiB: 30000, cardUtilization: 30}
  - name: job
    count: 1900
    labels: {tier: batch}
    cpu: 2
    memory: 8Gi
    stagger: 2m
    load: [{cpu: 1}, {after: 30s, cpu: 12}, {after: 4m, cpu: 1}]
  - name: leak
    count: 100
    labels: {tier: batch}
    cpu: 2
    memory: 8Gi
    stagger: 5m
    load: [{cpu: 1}, {after: 30s, memory: 120Gi}]
  - name: notebook
    count: 900
    labels: {tier: batch}
    vendor: nvidia
    cpu: 1
    memory: 8Gi
    cardMemoryMiB: 8192
    load: {cardMemoryMiB: 6000, cardUtilization: 10}
  - name: greedy
    count: 100
    labels: {tier: batch}
    vendor: nvidia
    cpu: 1
    memory: 8Gi
    cardMemoryMiB: 8192
    stagger: 5m
    load: [{cardMemoryMiB: 6000, cardUtilization: 10}, {after: 30s, cardMemoryMiB: 14000}]
qos:
  for: 10m
  objects:
    - kind: AvoidanceAction
      metadata: {name: throttle}
      spec: {coolDownSeconds: 60, throttle: {cpuThrottle: {stepCPURatio: 40}}}
    - kind: AvoidanceAction
      metadata: {name: evict}
      spec: {coolDownSeconds: 60, eviction: {terminationGracePeriodSeconds: 10}}
    - kind: PodQOS
      metadata: {name: batch}
      spec: {labelSelector: {matchLabels: {tier: batch}}, allowedActions: [throttle, evict]}
    - kind: NodeQOS
      metadata: {name: watermarks}
      spec:
        nodeQualityProbe: {nodeLocalGet: {}}
        rules:
          - {name: cpu, metricRule: {name: cpu_total_utilization, value: 85}, restoreThreshold: 2, actionName: throttle}
          - {name: memory, metricRule: {name: memory_total_utilization, value: 90}, actionName: evict}
          - {name: share, metricRule: {name: pod_gpu_memory_share_utilization, value: 100}, avoidanceThreshold: 3, actionName: evict}
