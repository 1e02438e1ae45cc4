{{- if not .Values.auth.existingSecret }}
{{- $name := include "ferrymq.name" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- $keys := list "peer-secret" }}
{{- range $user, $settings := include "ferrymq.users" . | fromYaml }}
{{- if not $settings.certificate }}{{ $keys = append $keys (printf "password-%s" $user) }}{{ end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  {{- include "ferrymq.metadata" . | nindent 2 }}
  annotations:
    # The volumes outlive the release too.
    helm.sh/resource-policy: keep
data:
  {{- range $keys }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
