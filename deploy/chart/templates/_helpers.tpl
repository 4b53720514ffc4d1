{{/* Names are fixed, because a cluster can have only one Inlay. */}}

{{- define "inlay.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{/* The next four take the root and a component's name. */}}

{{- define "inlay.selector" -}}
app.kubernetes.io/name: inlay
app.kubernetes.io/instance: inlay
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{- define "inlay.metadata" -}}
name: inlay-{{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace }}
labels:
  {{- include "inlay.selector" . | nindent 2 }}
{{- end -}}

{{/* An account, bound to the ClusterRole of its name. */}}
{{- define "inlay.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "inlay.metadata" . | nindent 2 }}
{{- with (index . 0).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: inlay-{{ index . 1 }}
{{ include "inlay.grant" (append . "ClusterRole") }}
{{- end -}}

{{/* This one takes the role's kind too, and optionally its name. */}}
{{- define "inlay.grant" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 2 }}
  name: {{ if eq (len .) 4 }}{{ index . 3 }}{{ else }}inlay-{{ index . 1 }}{{ end }}
subjects:
  - {kind: ServiceAccount, name: inlay-{{ index . 1 }}, namespace: {{ quote (index . 0).Release.Namespace }}}
{{- end -}}

{{/* A pod template, up to its container's own fields. */}}
{{- define "inlay.pod" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $own := get $root.Values $name -}}
metadata:
  labels:
    {{- include "inlay.selector" . | nindent 4 }}
  annotations:
    inlay.dev/config-checksum: {{ list $root.Values.hamiConfig $own.config | toJson | sha256sum | quote }}
    {{- with $own.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  serviceAccountName: inlay-{{ $name }}
  priorityClassName: {{ quote $own.priorityClassName }}
  enableServiceLinks: false
  nodeSelector:
    kubernetes.io/os: linux
    {{- if eq $name "agent" }}
    {{- range compact (splitList "," ($root.Values.nodeSelector | default "")) }}
    {{ splitList "=" . | first | quote }}: {{ splitList "=" . | last | quote }}
    {{- end }}
    {{- else if omit ($own.nodeSelector | default dict) "kubernetes.io/os" }}
    {{- omit $own.nodeSelector "kubernetes.io/os" | toYaml | nindent 4 }}
    {{- end }}
  {{- with $own.tolerations }}
  tolerations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: {{ $name }}
      image: {{ include "inlay.image" $root | quote }}
      imagePullPolicy: {{ $root.Values.image.pullPolicy }}
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        {{- toYaml $own.resources | nindent 8 }}
{{- end -}}

{{/* What the scheduler and the manager share: a budget, and a Deployment up to its container's own fields. */}}
{{- define "inlay.replicated" -}}
{{- $own := get (index . 0).Values (index . 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "inlay.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "inlay.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "inlay.metadata" . | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "inlay.selector" . | nindent 6 }}
  template:
    {{- include "inlay.pod" . | nindent 4 }}
          securityContext:
            runAsNonRoot: true
            {{- include "inlay.unprivileged" . | nindent 12 }}
          {{- with $own.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end -}}

{{- define "inlay.apart" -}}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "inlay.selector" . | nindent 14 }}
{{- end -}}

{{- define "inlay.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* The flags on which the scheduler and the manager must agree. */}}
{{- define "inlay.sharedArgs" -}}
- --leader-elect-resource-namespace={{ .Release.Namespace }}
- --scheduler-name={{ .Values.schedulerName }}
{{- range .Values.schedulerAliases }}
- --scheduler-alias={{ . }}
{{- end }}
- --system-namespaces={{ prepend (.Values.systemNamespaces | default list) .Release.Namespace | join "," }}
{{- with .Values.quota.featureGates }}
{{- $gates := list }}
{{- range $gate, $on := . }}{{ $gates = append $gates (printf "%s=%t" $gate $on) }}{{ end }}
- {{ print "--feature-gates=" (join "," $gates) | quote }}
{{- end }}
{{- if .Values.hamiConfig }}
- --device-config-file=/etc/inlay/config/devices.yaml
{{- end }}
{{- end -}}

{{/* A list's items, or nothing. */}}
{{- define "inlay.items" -}}
{{- if . }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{/* Empty unless the agents are DRA drivers. */}}
{{- define "inlay.dra" -}}
{{- if eq (toString .Values.agent.interface) "dra" }}true{{ end -}}
{{- end -}}

{{/* An operator who has turned reclaim off has not agreed to other evictions either. */}}
{{- define "inlay.moveRate" -}}
{{- $stated := (.Values.queue).moveRate -}}
{{- if kindIs "invalid" $stated }}{{ ternary 20 0 (has (toString .Values.quota.reclaim) (list "on" "true")) }}{{ else }}{{ int $stated }}{{ end -}}
{{- end }}
