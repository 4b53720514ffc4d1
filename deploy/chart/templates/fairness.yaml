# Outside kube-system, a lease's renewal would queue behind the same account's other requests on a busy API server.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: inlay-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- range list "scheduler" "manager" }}
        - {kind: ServiceAccount, serviceAccount: {name: inlay-{{ . }}, namespace: {{ quote $.Release.Namespace }}}}
        {{- end }}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [{{ quote .Release.Namespace }}], verbs: [get, create, update]}
