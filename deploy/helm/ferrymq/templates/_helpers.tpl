{{/* Short enough for the labels that Kubernetes derives from a StatefulSet's name. */}}
{{- define "ferrymq.name" -}}
{{- $name := contains "ferrymq" .Release.Name | ternary .Release.Name (printf "%s-ferrymq" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,49}$" $name) -}}
{{- fail (printf "%q cannot name a Service and its pods; set fullnameOverride to at most 50 letters, digits or '-'" $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "ferrymq.broker" -}}
{{- .Values.brokerName | default .Release.Name -}}
{{- end }}

{{- define "ferrymq.domain" -}}
{{- .Release.Namespace }}.svc.{{ .Values.clusterDomain -}}
{{- end }}

{{- define "ferrymq.selector" -}}
app.kubernetes.io/name: ferrymq
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The metadata of an object but for its name. */}}
{{- define "ferrymq.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ferrymq.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "ferrymq.authSecret" -}}
{{- .Values.auth.existingSecret | default (include "ferrymq.name" .) -}}
{{- end }}

{{/* Empty without TLS. */}}
{{- define "ferrymq.tlsSecret" -}}
{{- $tls := .Values.tls -}}
{{- if and $tls.existingSecret $tls.certManager.enabled -}}
{{- fail "set only one of tls.existingSecret and tls.certManager.enabled" -}}
{{- else if and (not $tls.certManager.enabled) (or $tls.certManager.issuerRef $tls.certManager.dnsNames) -}}
{{- fail "tls.certManager has no effect without tls.certManager.enabled" -}}
{{- else if $tls.certManager.enabled -}}
{{- include "ferrymq.name" . }}-tls
{{- else if $tls.existingSecret -}}
{{- $tls.existingSecret -}}
{{- else if or $tls.allowPlain $tls.requireCertificate $tls.bridgesCaSecret $tls.clientsCaSecret -}}
{{- fail "the keys under tls have no effect without tls.existingSecret or tls.certManager.enabled" -}}
{{- end -}}
{{- end }}

{{/* As YAML: the users by name. */}}
{{- define "ferrymq.users" -}}
{{- $users := dict -}}
{{- if .Values.serviceMonitor.enabled }}{{ $_ := set $users "prometheus" (dict "role" "viewer") }}{{ end -}}
{{- range $name, $user := .Values.auth.users -}}
{{- if kindIs "map" $user }}{{ $_ := set $users $name $user }}{{ end -}}
{{- end -}}
{{- $roles := list -}}
{{- range $users }}{{ $roles = append $roles .role }}{{ end -}}
{{- if not (compact $roles) }}{{ fail "auth.users needs a user with a role, or the HTTP port would be open to all" }}{{ end -}}
{{- toYaml $users -}}
{{- end }}

{{/* As YAML: the ports that are on, by listener. */}}
{{- define "ferrymq.clientPorts" -}}
{{- $ports := dict -}}
{{- range $name, $port := omit .Values.listen "address" -}}
{{- if $port }}{{ $_ := set $ports $name $port }}{{ end -}}
{{- end -}}
{{- toYaml $ports -}}
{{- end }}

{{/* A map as lines of TOML, whose strings, numbers and lists are written as in JSON. */}}
{{- define "ferrymq.keys" -}}
{{- range $key, $value := . }}
{{ $key }} = {{ toRawJson $value }}
{{- end -}}
{{- end }}
