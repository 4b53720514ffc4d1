{{/* The agent's pod template. It takes the root and a backend. */}}
{{- define "inlay.agent" }}
{{- $backend := index . 1 }}
{{- with index . 0 }}
{{- $self := list . "agent" }}
{{- $agent := .Values.agent }}
{{- $qos := or .Values.qos.enabled .Values.qos.undo }}
{{- $scheme := has "--metrics-insecure" ($agent.args | default list) | ternary "HTTP" "HTTPS" }}
{{- $real := ne $backend "fake" }}
{{- $nvidia := has $backend (list "auto" "nvidia") }}
{{- $dcu := has $backend (list "auto" "dcu") }}

{{- /* The host's folders. The agent names paths to the kubelet, so most must be the same on both sides. */}}
{{- $dirs := list (dict "name" "state" "path" $agent.stateDir "create" true) }}
{{- if $qos }}
{{- $dirs = append $dirs (dict "name" "kubelet" "path" $agent.kubeletDir "readOnly" true "hasMounts" true) }}
{{- $dirs = append $dirs (dict "name" "runtime" "path" (dir .Values.qos.runtimeSocket) "readOnly" true "hasMounts" true) }}
{{- $dirs = append $dirs (dict "name" "cgroups" "path" "/sys/fs/cgroup" "at" "/host-cgroup" "readOnly" true) }}
{{- end }}
{{- $dirs = append $dirs (dict "name" "device-plugins" "path" (print $agent.kubeletDir "/device-plugins")) }}
{{- $dirs = append $dirs (dict "name" "pod-resources" "path" (print $agent.kubeletDir "/pod-resources") "readOnly" true) }}
{{- /* These are there with either interface, since pods with claims need the driver until they end. */}}
{{- $dirs = append $dirs (dict "name" "dra-plugin" "path" (print $agent.kubeletDir "/plugins/gpu.inlay.dev") "create" true) }}
{{- $dirs = append $dirs (dict "name" "plugins-registry" "path" (print $agent.kubeletDir "/plugins_registry")) }}
{{- $dirs = append $dirs (dict "name" "cdi" "path" "/var/run/cdi" "create" true) }}
{{- if $real }}
{{- range $i, $path := $agent.libraryDirs }}
{{- $dirs = append $dirs (dict "name" (print "libraries-" $i) "path" $path "readOnly" true "create" true) }}
{{- end }}
{{- end }}
{{- /* Nodes differ in where drivers are and in what may be written, and a hostPath that a node cannot have stops the pod. */}}
{{- if $real }}
{{- $dirs = append $dirs (dict "name" "host" "path" "/" "at" "/host" "readOnly" (not (or $nvidia $dcu)) "hasMounts" true) }}
{{- end -}}
{{ include "inlay.pod" $self }}
      args:
        - agent
        - --backend={{ $backend }}
        {{- if include "inlay.dra" . }}
        - --interface=dra
        {{- end }}
        - {{ print "--kubelet-dir=" $agent.kubeletDir | quote }}
        - {{ print "--state-dir=" $agent.stateDir | quote }}
        {{- if $real }}
        - --host-root=/host
        {{- end }}
        {{- if and $agent.hookPath (or $nvidia $dcu) }}
        - {{ print "--hook-path=" $agent.hookPath | quote }}
        {{- end }}
        {{- if $nvidia }}
        - --device-list-strategy={{ $agent.deviceListStrategy | default "auto" }}
        {{- end }}
        {{- if .Values.hamiConfig }}
        - --device-config-file=/etc/inlay/config/devices.yaml
        {{- end }}
        - --qos={{ .Values.qos.enabled }}
        {{- if $qos }}
        - --cgroup-dir=/host-cgroup
        - {{ print "--runtime-endpoint=" .Values.qos.runtimeSocket | quote }}
        {{- end }}
        {{- include "inlay.items" $agent.args | nindent 8 }}
      env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        {{- if and $nvidia $agent.runtimeClassName }}
        - {name: NVIDIA_VISIBLE_DEVICES, value: all}
        - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
        - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
        {{- end }}
        {{- include "inlay.items" $agent.env | nindent 8 }}
      securityContext:
        # The kubelet's sockets are root's.
        runAsUser: 0
        runAsGroup: 0
        {{- if or $real $qos }}
        privileged: true
        {{- else }}
        {{- include "inlay.unprivileged" . | nindent 8 }}
        {{- end }}
      ports:
        - {name: metrics, containerPort: 9394}
      startupProbe:
        httpGet: {scheme: {{ $scheme }}, port: metrics, path: /healthz}
        periodSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: {scheme: {{ $scheme }}, port: metrics, path: /healthz}
        timeoutSeconds: 10
      volumeMounts:
        - {name: config, mountPath: /etc/inlay/config, readOnly: true}
        {{- range $dirs }}
        - name: {{ .name }}
          mountPath: {{ .at | default .path | quote }}
          {{- if .readOnly }}
          readOnly: true
          {{- end }}
          {{- if .hasMounts }}
          # Otherwise the agent would keep other pods' volumes busy, and miss a driver that is mounted later.
          mountPropagation: HostToContainer
          {{- end }}
        {{- end }}
        {{- include "inlay.items" $agent.volumeMounts | nindent 8 }}
  {{- if and $nvidia $agent.libvgpuImage }}
  initContainers:
    - name: libvgpu
      image: {{ quote $agent.libvgpuImage }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      terminationMessagePolicy: FallbackToLogsOnError
      # A rename leaves running containers the file that they have mapped.
      command:
        - sh
        - -c
        - set -e; set -- /k8s-vgpu/lib/nvidia/libvgpu.so*; mkdir -p /state/lib; cp "$1" /state/lib/new; mv /state/lib/new /state/lib/libvgpu.so
      env:
        - {name: NVIDIA_VISIBLE_DEVICES, value: void}
      resources:
        {{- toYaml $agent.resources | nindent 8 }}
      # SELinux lets no other container write to the node.
      securityContext: {runAsUser: 0, runAsGroup: 0, privileged: true}
      volumeMounts:
        - {name: state, mountPath: /state}
  {{- end }}
  volumes:
    - {name: config, configMap: {name: inlay-config}}
    {{- range $dirs }}
    - {name: {{ .name }}, hostPath: {path: {{ quote .path }}, type: Directory{{ if .create }}OrCreate{{ end }}}}
    {{- end }}
    {{- include "inlay.items" $agent.volumes | nindent 4 }}
  # Drivers report the host's process ids, and QoS reads its /proc.
  hostPID: {{ or $real $qos }}
  {{- with $agent.runtimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
