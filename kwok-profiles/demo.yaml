# A small cluster of three vendors and three teams. There are more pods than fit, so some wait until others finish.
# Under sim they come again, and run for long enough to be looked at.
version: 1
events: true
repeatFor: [20s, 35s, 50s, 70s, 95s, 2m]
nodes:
  - {name: a100, count: 4, card: A100, cpu: 128, memory: 1Ti}
  - {name: t4, count: 4, card: T4, cpu: 64, memory: 256Gi}
  - {name: mi210, count: 2, card: MI210, cpu: 128, memory: 512Gi}
  - {name: mi300x, count: 2, card: MI300X, cpu: 192, memory: 2Ti}
  - {name: k100, count: 3, card: K100_AI, cpu: 128, memory: 512Gi}
quotas:
  # The max leaves some NVIDIA cards free for your own pods.
  - {name: research, min: {inlay.dev/gpu-milli: 24000}, max: {inlay.dev/gpu-milli: 42000}}
  - {name: serving, min: {inlay.dev/gpu-milli: 16000}, max: {inlay.dev/gpu-milli: 36000}}
  - {name: inference, min: {inlay.dev/gpu-milli: 16000}, max: {inlay.dev/gpu-milli: 26000}}
pods:
  - name: notebook
    quota: research
    count: 90
    vendor: nvidia
    cpu: [1, 2]
    memory: 8Gi
    cardMemoryMiB: [4096, 8192]
    cardCores: [10, 25]
    runFor: [4s, 6s]
  - {name: train, quota: research, count: 14, vendor: nvidia, models: A100, cards: [1, 2, 4], cpu: 16, memory: 64Gi, runFor: 5s}
  - name: serve
    quota: serving
    count: 60
    vendor: amd
    cpu: 4
    memory: 16Gi
    cardMemoryMiB: [16384, 32768]
    cardCores: [25, 50]
    runFor: [4s, 6s]
  - {name: tune, quota: serving, count: 4, groupsOf: 2, vendor: amd, cards: 4, cpu: 32, memory: 128Gi, runFor: 5s}
  - name: infer
    quota: inference
    count: 70
    vendor: dcu
    cpu: 2
    memory: 8Gi
    cardMemoryMiB: [8192, 16384]
    cardCores: [25, 50]
    runFor: [4s, 6s]
  - {name: etl, count: 20, cpu: 4, memory: 8Gi, runFor: 3s}
