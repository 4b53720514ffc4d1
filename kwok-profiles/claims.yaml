# The pods of scale-5k as DRA claims, on 1,000 nodes of 8 cards. They ask for nearly all of the GPU.
version: 1
events: false
nodes:
  - {name: a100, count: 600, card: A100, cards: 8, cpu: 128, memory: 1Ti, interface: dra}
  - {name: h100, count: 400, card: H100, cards: 8, cpu: 192, memory: 2Ti, interface: dra}
pods:
  - name: share
    count: 6000
    vendor: nvidia
    claims: true
    cpu: [2, 4, 8]
    memory: 16Gi
    cardMemoryMiB: [8192, 16384, 24576, 40000]
    cardCores: [10, 20, 30, 50]
  - name: whole
    count: 3000
    vendor: nvidia
    claims: true
    cpu: [8, 12, 16]
    memory: [32Gi, 64Gi]
  - name: multi
    count: 1000
    vendor: nvidia
    claims: true
    cards: [2, 4]
    cpu: [16, 24, 32]
    memory: [128Gi, 256Gi]
