{{- /* A simulation has this policy already, and Helm would refuse to install over it. */}}
{{- $found := lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" "inlay-pods" }}
{{- $foreign := and $found (not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found)) }}
{{- if and (ne (toString .Values.protectAllocations) "false") (not $foreign) }}
{{- /* A vendor of hamiConfig may name its own annotations. They join the lists of keys that match no pattern. */}}
{{- $keys := list "inlay.dev/group-next" }}
{{- $devicePlugins := list "hami.io/bind-phase" }}
{{- $vendors := (get (fromYaml (.Values.hamiConfig | default "")) "inlay" | default dict).vendors }}
{{- range kindIs "map" $vendors | ternary (list $vendors) ($vendors | default list) }}
{{- $keys = concat $keys (compact (list .allocatedAnnotation .toAllocateAnnotation)) }}
{{- $devicePlugins = compact (append $devicePlugins .toAllocateAnnotation) }}
{{- end }}
{{ .Files.Get "policies/pods.yaml" | replace "['inlay.dev/group-next']" (toJson $keys) | replace "['hami.io/bind-phase']" (toJson $devicePlugins) }}
{{- end }}
