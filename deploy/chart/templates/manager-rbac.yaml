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
  {{- if or .Values.quota.status $hooks.pods $hooks.workloads }}
  # The cards that nodes offer through DRA.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  {{- end }}
  # Whether a pod's claims are for cards.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceclaimtemplates], verbs: [get]}
  {{- if .Values.quota.status }}
  # The quotas of profiles.
  - {apiGroups: [quota.koordinator.sh], resources: [elasticquotaprofiles], verbs: [list, watch, patch]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [create, patch]}
  {{- end }}
  {{- if ne (toString $hooks.resize) "false" }}
  # The webhook for resizes adds up a quota's pods.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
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
  {{- if .Values.deviceConfig.enabled }}
  # DeviceConfigs. A driver, and a plugin other than the agent, run in the DeviceConfig's own namespace.
  - {apiGroups: [amd.io], resources: [deviceconfigs], verbs: [list, watch, patch]}
  - {apiGroups: [amd.io], resources: [deviceconfigs/status, deviceconfigs/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update, delete]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [kmm.sigs.x-k8s.io], resources: [modules], verbs: [list, watch, create, update, delete]}
  {{- end }}
  {{- if $hooks.qos }}
  # The webhooks for QoS.
  - {apiGroups: [ensurance.crane.io], resources: [avoidanceactions], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
rules:
  {{- if .Values.deviceConfig.enabled }}
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [inlay-agent], verbs: [get]}
  {{- end }}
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
