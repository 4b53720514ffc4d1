# A small cluster of three vendors. There are more pods than fit, so some wait until others finish.
version: 1
events: true
nodes:
  - {name: a100, count: 4, card: A100, cpu: 128, memory: 1Ti}
  - {name: t4, count: 4, card: T4, cpu: 64, memory: 256Gi}
  - {name: mi210, count: 2, card: MI210, cpu: 128, memory: 512Gi}
  - {name: mi300x, count: 2, card: MI300X, cpu: 192, memory: 2Ti}
  - {name: k100, count: 3, card: K100_AI, cpu: 128, memory: 512Gi}
pods:
  - name: notebook
    count: 90
    vendor: nvidia
    cpu: [1, 2]
    memory: 8Gi
    cardMemoryMiB: [4096, 8192]
    cardCores: [10, 25]
    runFor: [4s, 6s]
  - {name: train, count: 14, vendor: nvidia, models: A100, cards: [1, 2, 4], cpu: 16, memory: 64Gi, runFor: 5s}
  - name: serve
    count: 60
    vendor: amd
    cpu: 4
    memory: 16Gi
    cardMemoryMiB: [16384, 32768]
    cardCores: [25, 50]
    runFor: [4s, 6s]
  - {name: tune, count: 4, vendor: amd, cards: 4, cpu: 32, memory: 128Gi, runFor: 5s}
  - name: infer
    count: 70
    vendor: dcu
    cpu: 2
    memory: 8Gi
    cardMemoryMiB: [8192, 16384]
    cardCores: [25, 50]
    runFor: [4s, 6s]
  - {name: etl, count: 20, cpu: 4, memory: 8Gi, runFor: 3s}
