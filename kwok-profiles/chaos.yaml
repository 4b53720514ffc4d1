# Pods arrive and finish in a nearly full cluster while nodes, cards, plugins and API calls fail. Four nodes use DRA.
version: 1
events: true
handOver: agent
chaos: {duration: 1m, podsPerSecond: 5, outageEvery: 5s, failedWrites: 10, pluginCalls: 300}
nodes:
  - {name: a100, count: 6, card: A100, cards: 8, cpu: 128, memory: 1Ti}
  - {name: h100, count: 4, card: H100, cards: 8, cpu: 192, memory: 2Ti, interface: dra}
quotas:
  - {name: team, count: 4, min: {inlay.dev/gpu-milli: 10000}, max: {inlay.dev/gpu-milli: 24000}}
pods:
  - name: share
    count: 480
    vendor: nvidia
    cpu: [2, 4, 8]
    memory: 16Gi
    cardMemoryMiB: [8192, 16384, 24576, 40000]
    cardCores: [10, 20, 30, 50]
    runFor: [4s, 10s, 20s]
    quota: team
  - {name: whole, count: 240, vendor: nvidia, cpu: [8, 12, 16], memory: 64Gi, runFor: [4s, 10s, 20s, 20s], quota: team}
  - {name: multi, count: 100, vendor: nvidia, cards: [2, 4], cpu: 32, memory: 128Gi, runFor: [4s, 10s, 20s], quota: team}
  - {name: claim-share, count: 120, vendor: nvidia, claims: true, cpu: 4, memory: 16Gi, cardMemoryMiB: [8192, 16384, 24576, 40000], cardCores: [10, 30], runFor: [4s, 10s, 20s], quota: team}
  - {name: claim-whole, count: 60, vendor: nvidia, claims: true, cpu: 12, memory: 64Gi, runFor: [4s, 10s, 20s, 20s], quota: team}
