{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "ferrymq.name" . }}
  {{- include "ferrymq.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "ferrymq.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 61621
      from:
        - podSelector:
            matchLabels:
              {{- include "ferrymq.selector" . | nindent 14 }}
    - ports:
        {{- range include "ferrymq.clientPorts" . | fromYaml }}
        - port: {{ int . }}
        {{- else }}
        {{- fail "listen leaves no port for clients; turn one on" }}
        {{- end }}
      {{- with .Values.networkPolicy.clients }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: 8161
      {{- with .Values.networkPolicy.http }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
