{{- if include "inlay.dra" . }}
{{- if semverCompare "<1.34.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (print "agent.interface=dra needs Kubernetes 1.34 or later, but this is " .Capabilities.KubeVersion.Version) }}
{{- end }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.inlay.dev
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.inlay.dev"}
{{- $config := fromYaml (.Values.hamiConfig | default "") }}
{{- range list (list "NVIDIA" "nvidia" "nvidia.com/gpu") (list "AMD" "amd" "amd.com/gpu") (list "DCU" "hygon" "hygon.com/dcunum") }}
{{- $vendor := index . 0 }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ lower $vendor }}.gpu.inlay.dev
spec:
  # With this, pods that have the vendor's count in their limits run on these nodes too.
  extendedResourceName: {{ (get $config (index . 1) | default dict).resourceCountName | default (index . 2) | quote }}
  selectors:
    - cel: {expression: 'device.driver == "gpu.inlay.dev" && device.attributes["gpu.inlay.dev"].vendor == "{{ $vendor }}"'}
{{- end }}
{{- end }}
