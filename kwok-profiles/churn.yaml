# The nodes of scale-5k, and 5,000 pods that run and finish, with events and the hand-over to the agent.
version: 1
events: true
handOver: agent
nodes:
  - {name: a100, count: 3000, card: A100, cards: 8, cpu: 128, memory: 1Ti}
  - {name: h100, count: 2000, card: H100, cards: 8, cpu: 192, memory: 2Ti}
pods:
  - name: share
    count: 3000
    runFor: [2s, 5s]
    vendor: nvidia
    cpu: [2, 4, 8]
    memory: 16Gi
    cardMemoryMiB: [8192, 16384, 24576, 40000]
    cardCores: [10, 20, 30, 50]
  - name: whole
    count: 1500
    runFor: [2s, 5s]
    vendor: nvidia
    cpu: [8, 12, 16]
    memory: [32Gi, 64Gi]
  - name: multi
    count: 500
    runFor: [2s, 5s]
    vendor: nvidia
    cards: [2, 4]
    cpu: [16, 24, 32]
    memory: [128Gi, 256Gi]
