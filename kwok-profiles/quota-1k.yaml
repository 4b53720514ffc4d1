# scale-5k's nodes and pods in 1,000 quotas: 8 companies, 32 departments, 160 teams and 800 projects.
# Services borrow what their canaries leave idle, and the largest reach their own max. A lab's projects ask for
# about as much as the lab's max, so some must share it by weight. Notebooks keep their min even when idle.
version: 1
events: false
nodes:
  - {name: a100, count: 3000, card: A100, cards: 8, cpu: 128, memory: 1Ti}
  - {name: h100, count: 2000, card: H100, cards: 8, cpu: 192, memory: 2Ti}
quotas:
  - name: company
    count: 8
    min: {inlay.dev/gpu-milli: 1000000, cpu: 12000, memory: 60Ti}
    max: {inlay.dev/gpu-milli: 2000000, cpu: 30000, memory: 150Ti}
    children:
      - name: product
        count: 2
        min: {inlay.dev/gpu-milli: 120000, cpu: 1600, memory: 5Ti}
        max: {inlay.dev/gpu-milli: 200000, cpu: 4000, memory: 15Ti}
        children:
          - name: service
            count: 5
            min: {inlay.dev/gpu-milli: 24000, cpu: 320, memory: 1Ti}
            max: {inlay.dev/gpu-milli: 32000, cpu: 800, memory: 3Ti}
            children:
              - name: serve
                count: 4
                min: {inlay.dev/gpu-milli: 4500, cpu: 64, memory: 192Gi}
                max: {inlay.dev/gpu-milli: 6500, cpu: 160, memory: 512Gi}
              - name: canary
                min: {inlay.dev/gpu-milli: 6000, cpu: 64, memory: 192Gi}
                max: {inlay.dev/gpu-milli: 8000, cpu: 160, memory: 512Gi}
      - name: research
        count: 2
        min: {inlay.dev/gpu-milli: 350000, cpu: 4000, memory: 20Ti}
        max: {inlay.dev/gpu-milli: 500000, cpu: 10000, memory: 50Ti}
        children:
          - name: lab
            count: 5
            min: {inlay.dev/gpu-milli: 64000, cpu: 800, memory: 4Ti}
            max: {inlay.dev/gpu-milli: 80000, cpu: 2000, memory: 10Ti}
            children:
              - name: train
                count: 2
                min: {inlay.dev/gpu-milli: 12000, cpu: 128, memory: 1Ti}
                max: {inlay.dev/gpu-milli: 32000, cpu: 512, memory: 4Ti}
              - name: tune
                count: 2
                min: {inlay.dev/gpu-milli: 16000, cpu: 192, memory: 768Gi}
                max: {inlay.dev/gpu-milli: 24000, cpu: 512, memory: 2Ti}
              - name: notebook
                lends: false
                min: {inlay.dev/gpu-milli: 5000, cpu: 64, memory: 192Gi}
                max: {inlay.dev/gpu-milli: 8000, cpu: 160, memory: 512Gi}
pods:
  - name: share
    count: 6000
    quota: [serve, notebook]
    vendor: nvidia
    cpu: [2, 4, 8]
    memory: 16Gi
    cardMemoryMiB: [8192, 16384, 24576, 40000]
    cardCores: [10, 20, 30, 50]
  - name: whole
    count: 3000
    quota: tune
    vendor: nvidia
    cpu: [8, 12, 16]
    memory: [32Gi, 64Gi]
  - name: multi
    count: 1000
    quota: train
    vendor: nvidia
    cards: [2, 4]
    cpu: [16, 24, 32]
    memory: [128Gi, 256Gi]
