{{- $self := list . "scheduler" }}
{{- include "inlay.account" $self }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: inlay-scheduler
rules:
  # What kube-scheduler does. Its own role is not used, since that may take the default scheduler's lease.
  - {apiGroups: [""], resources: [namespaces, replicationcontrollers, services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch, update]}
  - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules, resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [update, patch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  # HAMi's lock, handshake and pod label.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [patch]}
  # Quotas. Evictions take back loans, and revoke over-use where the configuration says so.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [list, watch]}
  {{- if or (has (toString .Values.quota.reclaim) (list "on" "true")) (contains "monitorAllQuotas" (toJson .Values.scheduler.config)) (ne (include "inlay.moveRate" .) "0") }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if .Values.quota.status }}
  # Their status, and the built-in ones with their namespace.
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [create, patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [create]}
  {{- end }}
  # Groups of pods. Volcano's and Kubeflow's controllers wait for the phase of a PodGroup, which has no subresource for it.
  - {apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, podgroups/status], verbs: [patch]}
  # A pod's workload says how many pods start together, and in which queue.
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: [get]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get]}
  # Plugins, and the questions of inlayctl.
  - {apiGroups: [inlay.dev], resources: [plugins], verbs: [list, watch]}
  - {apiGroups: [inlay.dev], resources: [explanations], verbs: [list, watch, delete]}
  - {apiGroups: [inlay.dev], resources: [plugins/status, explanations/status], verbs: [patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get]}
  # Card time, and the state of queue plugins.
  - {apiGroups: [inlay.dev], resources: [usagerecords], verbs: [list, create, patch, deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [inlay], verbs: [get, update]}
  {{- with .Values.scheduler.pluginPullSecrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
{{ include "inlay.grant" (append $self "Role") }}
---
# The secure port checks its clients against the cluster's authority.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: inlay-scheduler-authentication
  namespace: kube-system
{{ include "inlay.grant" (list . "scheduler" "Role" "extension-apiserver-authentication-reader") }}
