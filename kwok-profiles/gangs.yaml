# 1,000 nodes of 8 cards, and 5,000 pods: 3,000 in 292 groups of 2 to 256, and 2,000 single ones. All fit even if every
# share takes a whole card.
version: 1
events: false
nodes:
  - {name: a100, count: 600, card: A100, cards: 8, cpu: 128, memory: 1Ti}
  - {name: h100, count: 400, card: H100, cards: 8, cpu: 192, memory: 2Ti}
pods:
  - name: train
    count: 2040
    groupsOf: [2, 4, 8, 16, 32, 64, 128, 256]
    vendor: nvidia
    cpu: [8, 12, 14]
    memory: 64Gi
  - name: wide
    count: 240
    groupsOf: [2, 4]
    vendor: nvidia
    cards: [2, 4, 8]
    cpu: 32
    memory: 256Gi
  - name: tune
    count: 720
    groupsOf: [2, 2, 4, 8]
    vendor: nvidia
    cpu: 4
    memory: 16Gi
    cardMemoryMiB: [16384, 24576, 40000]
    cardCores: 30
  - name: share
    count: 1500
    vendor: nvidia
    cpu: [2, 4, 8]
    memory: 16Gi
    cardMemoryMiB: [8192, 16384, 24576, 40000]
    cardCores: [10, 20, 30, 50]
  - name: whole
    count: 500
    vendor: nvidia
    cpu: [8, 12, 16]
    memory: [32Gi, 64Gi]
