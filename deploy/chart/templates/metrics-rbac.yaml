# Each component asks the API server who is calling its metrics port.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: inlay-metrics-server
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: inlay-metrics-server
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: inlay-metrics-server}
subjects:
  {{- range list "scheduler" "manager" "agent" }}
  - {kind: ServiceAccount, name: inlay-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
---
# Bind this to a scraper that may not get /metrics yet.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: inlay-metrics-reader
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
