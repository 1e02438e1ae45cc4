{{- if .Values.serviceMonitor.enabled }}
{{- $name := include "ferrymq.name" . }}
# The operator takes even the user's name only from a Secret.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-metrics
  {{- include "ferrymq.metadata" . | nindent 2 }}
data:
  user: {{ b64enc "prometheus" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  {{- include "ferrymq.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alert rules look for a job whose name holds "ferrymq".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "ferrymq.selector" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      basicAuth:
        username: { name: {{ $name }}-metrics, key: user }
        password: { name: {{ include "ferrymq.authSecret" . | quote }}, key: password-prometheus }
      {{- with include "ferrymq.tlsSecret" . }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}-http.{{ $.Release.Namespace }}.svc
        ca:
          secret: { name: {{ quote . }}, key: ca.crt }
      {{- end }}
{{- end }}
