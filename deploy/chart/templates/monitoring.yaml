{{- $metadata := include "inlay.metadata" (list . "monitoring") | fromYaml }}
{{- $_ := merge $metadata.labels (.Values.monitoring.labels | default dict) }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: inlay}
  endpoints:
    {{- range list "metrics" "secure" }}
    - port: {{ . }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # Each component makes a new certificate at each start.
      tlsConfig: {insecureSkipVerify: true}
      {{- if eq . "metrics" }}
      # The gauges' own namespace and pod labels are the users'.
      honorLabels: true
      {{- else }}
      # The other port serves these too.
      metricRelabelings:
        - {action: drop, sourceLabels: [__name__], regex: "inlay_.*|scheduler_.*elastic_quota_.*"}
      {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $_ := set $metadata.labels "grafana_dashboard" "1" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  inlay.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
