{{/* The part of ferrymq.toml that only a restart applies. It ends within [ha]. */}}
{{- define "ferrymq.config.fixed" -}}
{{- $tls := include "ferrymq.tlsSecret" . -}}
name = {{ include "ferrymq.broker" . | quote }}
data_dir = "/var/lib/ferrymq"

[listen]
{{- include "ferrymq.keys" .Values.listen }}
http = 8161
{{- if $tls }}

[tls]
cert = "tls.crt"
key = "tls.key"
ca = "ca.crt"
{{- with .Values.tls.allowPlain }}
listeners.allow_plain = {{ toRawJson . }}
{{- end }}
{{- with .Values.tls.requireCertificate }}
listeners.require_certificate = {{ toRawJson . }}
{{- end }}
{{- if .Values.tls.clientsCaSecret }}
listeners.ca = "clients-ca.crt"
{{- end }}
{{- if .Values.tls.bridgesCaSecret }}
bridges.ca = "bridges-ca.crt"
{{- end }}
{{- end }}
{{- with .Values.limits }}

[limits]
{{- include "ferrymq.keys" . }}
{{- end }}
{{- range .Values.bridges }}

[[bridge]]
{{- include "ferrymq.keys" (omit . "passwordSecret") }}
{{- if .passwordSecret }}
password_file = "bridge-password-{{ .name }}"
{{- end }}
{{- end }}

[ha]
mode = "raft"
node = "${POD_NAME}"
bind = "{{ .Values.listen.address }}:61621"
{{- if not $tls }}
secret_file = "peer-secret"
{{- end }}
{{- include "ferrymq.keys" .Values.ha }}
{{- end }}

{{/* The rest, which needs no restart. */}}
{{- define "ferrymq.config.live" -}}
{{- $name := include "ferrymq.name" . -}}
[ha.peers]
{{- range until (int .Values.replicas) }}
{{ $name }}-{{ . }} = "{{ $name }}-{{ . }}.{{ $name }}-nodes.{{ include "ferrymq.domain" $ }}:61621"
{{- end }}
{{- range $user, $keys := include "ferrymq.users" . | fromYaml }}

[[user]]
name = {{ quote $user }}
{{- if not $keys.certificate }}
password_file = "password-{{ $user }}"
{{- end }}
{{- include "ferrymq.keys" $keys }}
{{- end }}
{{- with .Values.config }}

{{ replace "\r\n" "\n" . | trimPrefix "\ufeff" | trim }}
{{- end }}
{{- end }}
