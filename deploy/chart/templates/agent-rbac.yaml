{{- include "inlay.account" (list . "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: inlay-agent
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # A node that goes back from DRA needs these two until its last claim has ended.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [deletecollection]}
  {{- if include "inlay.dra" . }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  {{- end }}
  {{- if or .Values.qos.enabled .Values.qos.undo (include "inlay.dra" .) }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.qos.enabled }}
  - {apiGroups: [ensurance.crane.io], resources: [avoidanceactions, nodeqoss, podqoss], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
{{- if .Values.agent.confine }}
---
# RBAC cannot say "its own node", but a pod's token names the node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: inlay-agent
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status, pods]}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:inlay-agent"
  variables:
    - name: target
      expression: 'request.operation == "CREATE" ? object : oldObject'
  validations:
    - expression: >-
        (request.resource.resource == "nodes" ? variables.target.metadata.name : variables.target.spec.?nodeName.orValue(""))
        in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: an agent may change only its own node and the pods on it
      reason: Forbidden
    - expression: >-
        request.resource.resource != "resourceslices"
        || variables.target.spec.driver == "gpu.inlay.dev" && variables.target.spec.pool.name == variables.target.spec.?nodeName.orValue("")
      message: an agent may publish only its own node's pool of gpu.inlay.dev
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: inlay-agent
spec:
  policyName: inlay-agent
  validationActions: [Deny]
{{- end }}
