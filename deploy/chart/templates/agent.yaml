{{- $self := list . "agent" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  # This finds a DeviceConfig's agents too.
  selector: {app.kubernetes.io/name: inlay, app.kubernetes.io/component: agent}
  ports:
    - {name: metrics, port: 9394}
{{- if .Values.agent.enabled }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "inlay.selector" $self | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    {{- include "inlay.agent" (list . .Values.agent.backend) | nindent 4 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: inlay.dev/device-config, operator: DoesNotExist}
{{- end }}
{{- if .Values.deviceConfig.enabled }}
---
# The manager makes each DeviceConfig's DaemonSet from this.
apiVersion: v1
kind: PodTemplate
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
template:
  {{- include "inlay.agent" (list . "amd") | nindent 2 }}
{{- end }}
