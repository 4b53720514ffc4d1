{{- $self := list . "manager" }}
{{- $secret := .Values.manager.certificateSecret }}
{{- $port := .Values.manager.webhookPort | default 10250 }}
{{- include "inlay.replicated" $self }}
          args:
            - manager
            {{- include "inlay.sharedArgs" . | nindent 12 }}
            - --no-quota-profiles={{ not .Values.quota.status }}
            - --webhook-service={{ .Release.Namespace }}/inlay-manager
            - --webhook-bind-address=:{{ $port }}
            {{- if and .Values.agent.runtimeClassName (ne (toString .Values.webhooks.nvidia) "false") }}
            - {{ print "--nvidia-runtime-class=" .Values.agent.runtimeClassName | quote }}
            {{- end }}
            {{- range $family, $on := .Values.webhooks }}
            {{- if not $on }}
            - --disable-webhooks={{ $family }}
            {{- end }}
            {{- end }}
            {{- if not $secret }}
            - --cert-secret={{ .Release.Namespace }}/inlay-manager
            {{- end }}
            - --device-configs={{ .Values.deviceConfig.enabled }}
            {{- if .Values.deviceConfig.enabled }}
            - --agent-namespace={{ .Release.Namespace }}
            - --agent-template=inlay-agent
            - {{ print "--kubelet-dir=" .Values.agent.kubeletDir | quote }}
            {{- end }}
            {{- include "inlay.items" .Values.manager.args | nindent 12 }}
          ports:
            - {name: webhooks, containerPort: {{ $port }}}
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          startupProbe:
            httpGet: {port: probes, path: /healthz}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {port: probes, path: /healthz}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {port: probes, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          # The Service goes on sending requests for a moment after the pod is told to stop.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          volumeMounts:
            - {name: config, mountPath: /etc/inlay/config, readOnly: true}
            - {name: certificate, mountPath: /etc/inlay/certs}
            {{- include "inlay.items" .Values.manager.volumeMounts | nindent 12 }}
      volumes:
        - {name: config, configMap: {name: inlay-config}}
        {{- if $secret }}
        - {name: certificate, secret: {secretName: {{ quote $secret }}}}
        {{- else }}
        - {name: certificate, emptyDir: {medium: Memory}}
        {{- end }}
        {{- include "inlay.items" .Values.manager.volumes | nindent 8 }}
      {{- include "inlay.apart" $self | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "inlay.selector" $self | nindent 4 }}
  ports:
    - {name: webhooks, port: 443, targetPort: webhooks}
    - {name: metrics, port: 8080}
{{- if not $secret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
{{- end }}
{{- range list "Mutating" "Validating" }}
---
# The manager fills this in, but may not create it, so it is gone for good with the release.
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: inlay-manager
{{- end }}
