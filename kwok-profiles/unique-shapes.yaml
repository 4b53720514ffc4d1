# Like scale-5k, but no two of the 10,000 pods are alike, so no answer of a plugin is ever used twice.
version: 1
events: false
nodes:
  - {name: a100, count: 3000, card: A100, cards: 8, cpu: 128, memory: 1Ti}
  - {name: h100, count: 2000, card: H100, cards: 8, cpu: 192, memory: 2Ti}
pods:
  - name: share
    count: 6000
    vendor: nvidia
    cpu: 2
    memory: 12Gi
    cardMemoryMiB: 4096
    cardCores: [10, 20, 30, 50]
    step: {cpu: 1m, memory: 1Mi, cardMemoryMiB: 6}
  - {name: whole, count: 3000, vendor: nvidia, cpu: [8, 12], memory: 32Gi, step: {cpu: 1m, memory: 10Mi}}
  - {name: multi, count: 1000, vendor: nvidia, cards: [2, 4], cpu: 16, memory: 128Gi, step: {cpu: 16m, memory: 128Mi}}
