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
  {{- if or .Values.qos.enabled .Values.qos.undo }}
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
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:inlay-agent"
  validations:
    - expression: >-
        (request.resource.resource == "nodes" ? oldObject.metadata.name : oldObject.spec.?nodeName.orValue(""))
        in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: an agent may change only its own node and the pods on it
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
