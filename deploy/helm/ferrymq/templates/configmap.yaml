apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ferrymq.name" . }}
  {{- include "ferrymq.metadata" . | nindent 2 }}
data:
  ferrymq.toml: |
    {{- include "ferrymq.config.fixed" . | nindent 4 }}
    {{ include "ferrymq.config.live" . | nindent 4 }}
