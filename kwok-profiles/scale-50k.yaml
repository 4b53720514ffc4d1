# scale-5k with ten times the nodes. It is meant for --engine memory.
version: 1
events: false
nodes:
  - {name: a100, count: 30000, card: A100, cards: 8, cpu: 128, memory: 1Ti}
  - {name: h100, count: 20000, card: H100, cards: 8, cpu: 192, memory: 2Ti}
pods:
  - name: share
    count: 6000
    vendor: nvidia
    cpu: [2, 4, 8]
    memory: 16Gi
    cardMemoryMiB: [8192, 16384, 24576, 40000]
    cardCores: [10, 20, 30, 50]
  - name: whole
    count: 3000
    vendor: nvidia
    cpu: [8, 12, 16]
    memory: [32Gi, 64Gi]
  - name: multi
    count: 1000
    vendor: nvidia
    cards: [2, 4]
    cpu: [16, 24, 32]
    memory: [128Gi, 256Gi]
