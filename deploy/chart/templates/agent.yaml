{{- $self := list . "agent" }}
{{- $agent := .Values.agent }}
{{- $real := ne $agent.backend "fake" }}
{{- $nvidia := has $agent.backend (list "auto" "nvidia") }}
{{- $dcu := has $agent.backend (list "auto" "dcu") }}

{{- /* The host's folders. The agent names paths to the kubelet, so most must be the same on both sides. */}}
{{- $dirs := list (dict "name" "state" "path" $agent.stateDir "create" true) }}
{{- $dirs = append $dirs (dict "name" "device-plugins" "path" (print $agent.kubeletDir "/device-plugins")) }}
{{- $dirs = append $dirs (dict "name" "pod-resources" "path" (print $agent.kubeletDir "/pod-resources") "readOnly" true) }}
{{- if $real }}
{{- range $i, $path := $agent.libraryDirs }}
{{- $dirs = append $dirs (dict "name" (print "libraries-" $i) "path" $path "readOnly" true "create" true) }}
{{- end }}
{{- end }}
{{- if or $nvidia $dcu }}{{ $dirs = append $dirs (dict "name" "vgpu" "path" (print $agent.hookPath "/vgpu") "create" true) }}{{ end }}
{{- if $nvidia }}{{ $dirs = append $dirs (dict "name" "vgpu-locks" "path" "/tmp/vgpulock" "create" true) }}{{ end }}
{{- if $dcu }}{{ $dirs = append $dirs (dict "name" "vdev" "path" "/etc/vdev" "create" true) }}{{ end -}}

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
{{- if $agent.enabled }}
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
    {{- include "inlay.pod" $self | nindent 4 }}
          args:
            - agent
            - --backend={{ $agent.backend }}
            - {{ print "--kubelet-dir=" $agent.kubeletDir | quote }}
            - {{ print "--state-dir=" $agent.stateDir | quote }}
            {{- if $real }}
            - {{ print "--hook-path=" $agent.hookPath | quote }}
            {{- end }}
            {{- if .Values.hamiConfig }}
            - --device-config-file=/etc/inlay/config/devices.yaml
            {{- end }}
            {{- include "inlay.items" $agent.args | nindent 12 }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if $nvidia }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- include "inlay.items" $agent.env | nindent 12 }}
          securityContext:
            # The kubelet's sockets are root's.
            runAsUser: 0
            runAsGroup: 0
            {{- if $real }}
            privileged: true
            {{- else }}
            {{- include "inlay.unprivileged" . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9394}
          startupProbe:
            httpGet: {port: metrics, path: /healthz}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/inlay/config, readOnly: true}
            {{- range $dirs }}
            - name: {{ .name }}
              mountPath: {{ .at | default .path | quote }}
              {{- if .readOnly }}
              readOnly: true
              {{- end }}
            {{- end }}
            {{- include "inlay.items" $agent.volumeMounts | nindent 12 }}
      volumes:
        - {name: config, configMap: {name: inlay-config}}
        {{- range $dirs }}
        - {name: {{ .name }}, hostPath: {path: {{ quote .path }}, type: Directory{{ if .create }}OrCreate{{ end }}}}
        {{- end }}
        {{- include "inlay.items" $agent.volumes | nindent 8 }}
      # Drivers report the host's process ids.
      hostPID: {{ $real }}
      {{- with $agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: inlay.dev/device-config, operator: DoesNotExist}
{{- end }}
