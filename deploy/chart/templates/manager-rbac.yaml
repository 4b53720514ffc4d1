{{- $self := list . "manager" }}
{{- $hooks := .Values.webhooks }}
{{- include "inlay.account" $self }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: inlay-manager
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [inlay-manager]
    verbs: [patch]
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [get, list, watch]}
  {{- if .Values.quota.status }}
  # The quotas of profiles.
  - {apiGroups: [quota.koordinator.sh], resources: [elasticquotaprofiles], verbs: [list, watch, patch]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [create, patch]}
  {{- end }}
  {{- if $hooks.quota }}
  # The quotas' webhooks. With EnableQuotaAdmission they count a new pod in its quota.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [quota.koordinator.sh], resources: [elasticquotaprofiles], verbs: [list]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [patch]}
  {{- end }}
  {{- if $hooks.pods }}
  # The pods' webhook.
  - {apiGroups: [""], resources: [pods, resourcequotas], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [inlay-manager], verbs: [get, update]}
  {{- if not .Values.manager.certificateSecret }}
  # The certificate's rotator watches its whole namespace.
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [inlay-manager], verbs: [get, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
{{ include "inlay.grant" (append $self "Role") }}
