# 1,000 nodes of 8 cards, and more pods than fit: once the cluster is full, over 10,000 wait.
version: 1
events: false
backlog: {duration: 10s, refills: 20}
nodes:
  - {name: a100, count: 600, card: A100, cards: 8, cpu: 128, memory: 1Ti}
  - {name: h100, count: 400, card: H100, cards: 8, cpu: 192, memory: 2Ti}
pods:
  - name: share
    count: 12600
    vendor: nvidia
    cpu: [2, 4, 8]
    memory: 16Gi
    cardMemoryMiB: [8192, 16384, 24576, 40000]
    cardCores: [10, 20, 30, 50]
  - name: whole
    count: 6300
    vendor: nvidia
    cpu: [8, 12, 16]
    memory: [32Gi, 64Gi]
  - name: multi
    count: 2100
    vendor: nvidia
    cards: [2, 4]
    cpu: [16, 24, 32]
    memory: [128Gi, 256Gi]
