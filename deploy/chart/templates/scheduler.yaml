{{- $self := list . "scheduler" }}
{{- include "inlay.replicated" $self }}
          args:
            - scheduler
            - --config=/etc/inlay/config/scheduler.yaml
            {{- include "inlay.sharedArgs" . | nindent 12 }}
            - --leader-elect-resource-name=inlay
            - --leader-elect-retry-period=1s
            - {{ print "--node-label-selector=" (.Values.nodeSelector | default "") | quote }}
            - --quota-reclaim={{ toString .Values.quota.reclaim | replace "true" "on" | replace "false" "off" }}
            - --no-quota-status={{ not .Values.quota.status }}
            - --queue-policy={{ (.Values.queue).policy | default "fair" }}
            - --move-rate={{ include "inlay.moveRate" . }}
            - --plugin-cache-dir=/var/cache/inlay
            {{- include "inlay.items" .Values.scheduler.args | nindent 12 }}
          ports:
            - {name: secure, containerPort: 10259}
            - {name: metrics, containerPort: 9395}
          startupProbe:
            httpGet: {scheme: HTTPS, port: secure, path: /livez}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {scheme: HTTPS, port: secure, path: /livez}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {scheme: HTTPS, port: secure, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/inlay/config, readOnly: true}
            - {name: cache, mountPath: /var/cache/inlay}
            {{- include "inlay.items" .Values.scheduler.volumeMounts | nindent 12 }}
      volumes:
        - {name: config, configMap: {name: inlay-config}}
        - {name: cache, emptyDir: {}}
        {{- include "inlay.items" .Values.scheduler.volumes | nindent 8 }}
      {{- include "inlay.apart" $self | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "inlay.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "inlay.selector" $self | nindent 4 }}
  ports:
    - {name: secure, port: 10259}
    - {name: metrics, port: 9395}
