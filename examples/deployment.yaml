# Four replicas that each take 8 GiB and a quarter of the cores of one NVIDIA card.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  replicas: 4
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
    spec:
      schedulerName: inlay
      containers:
        - name: main
          image: example.com/serve
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 8192
              nvidia.com/gpucores: 25
