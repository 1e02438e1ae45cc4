{{- if .Values.tls.certManager.enabled }}
{{- $name := include "ferrymq.name" . }}
{{- $broker := include "ferrymq.broker" . }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" (printf "%s-ca" $name) }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-self-signed
  {{- include "ferrymq.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  {{- include "ferrymq.metadata" . | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }} CA
  secretName: {{ $name }}-ca
  duration: 87600h
  # A new key would be a new CA, which no client trusts.
  privateKey: { algorithm: ECDSA, size: 256, rotationPolicy: Never }
  issuerRef: { kind: Issuer, name: {{ $name }}-self-signed }
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  {{- include "ferrymq.metadata" . | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-ca
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  {{- include "ferrymq.metadata" . | nindent 2 }}
spec:
  commonName: {{ quote $broker }}
  secretName: {{ include "ferrymq.tlsSecret" . }}
  usages: [digital signature, server auth, client auth]
  privateKey: { algorithm: ECDSA, size: 256, rotationPolicy: Always }
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
  dnsNames:
    - {{ regexReplaceAll "[^a-z0-9]" (lower $broker) "-" }}.peers.ferrymq.internal
    - localhost
    {{- range list $name (printf "%s-http" $name) (printf "*.%s-nodes" $name) }}
    {{- if not (hasPrefix "*" .) }}
    - {{ . }}
    {{- end }}
    - "{{ . }}.{{ $.Release.Namespace }}"
    - "{{ . }}.{{ $.Release.Namespace }}.svc"
    - "{{ . }}.{{ include "ferrymq.domain" $ }}"
    {{- end }}
    {{- range .Values.tls.certManager.dnsNames }}
    - {{ quote . }}
    {{- end }}
{{- end }}
