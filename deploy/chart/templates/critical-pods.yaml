# GKE admits the two critical priority classes only where a quota names them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: inlay-critical-pods
  namespace: {{ .Release.Namespace }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
