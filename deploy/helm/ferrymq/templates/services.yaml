{{- $ports := include "ferrymq.clientPorts" . | fromYaml }}
# For clients. Every ready node serves them: a standby relays to the master.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ferrymq.name" . }}
  {{- include "ferrymq.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "ferrymq.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := $ports }}
    - { name: {{ $name }}, port: {{ int $port }}, targetPort: {{ $name }} }
    {{- end }}
---
# For the console, the API and the commands.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ferrymq.name" . }}-http
  {{- include "ferrymq.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "ferrymq.selector" . | nindent 4 }}
  ports:
    - { name: http, port: 8161, targetPort: http }
---
# Gives each pod its name. No node is ready before it has found the others, so the unready are named too.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ferrymq.name" . }}-nodes
  {{- include "ferrymq.metadata" . | nindent 2 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "ferrymq.selector" . | nindent 4 }}
  ports:
    - { name: peers, port: 61621, targetPort: peers }
    - { name: http, port: 8161, targetPort: http }
