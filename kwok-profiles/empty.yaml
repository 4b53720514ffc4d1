# No nodes and no pods. KWOK runs any node annotated kwok.x-k8s.io/node: fake.
version: 1
events: true
