apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "ferrymq.name" . }}
  {{- include "ferrymq.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "ferrymq.selector" . | nindent 6 }}
