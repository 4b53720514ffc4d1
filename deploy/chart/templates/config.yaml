apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "inlay.metadata" (list . "config") | nindent 2 }}
data:
  devices.yaml: {{ .Values.hamiConfig | default "" | toJson }}
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    {{- with omit (.Values.scheduler.config | default dict) "apiVersion" "kind" }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
