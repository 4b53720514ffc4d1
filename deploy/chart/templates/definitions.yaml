{{- /*
These are not in crds/, from which Helm never upgrades a definition, and Helm 4 overwrites another owner's.
Deleting one would delete all of its objects, so they outlive the release.
*/}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- range regexSplit "(?m)^---$" ($.Files.Get $path) -1 }}
{{- with $object := fromYaml . }}
{{- $found := lookup .apiVersion .kind (.metadata.namespace | default "") .metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if and (or (not $found) $ours) (not (has (dig "spec" "group" "" $object) $.Values.crds.skip)) }}
---
{{ merge $object (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
