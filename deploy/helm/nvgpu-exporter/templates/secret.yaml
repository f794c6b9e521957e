{{- if and .Values.tls.clientSecretName (not .Values.tls.secretName) }}
{{- fail "tls.clientSecretName needs tls.secretName" }}
{{- end }}
{{- if or .Values.tls.secretName .Values.basicAuth.password }}
{{- $config := dict }}
{{- $data := dict }}
{{- if .Values.tls.secretName }}
{{- $tls := dict "cert_file" "/etc/nvgpu-exporter/tls/tls.crt" "key_file" "/etc/nvgpu-exporter/tls/tls.key" }}
{{- if .Values.tls.clientSecretName }}
{{- $tls = merge $tls (dict "client_ca_file" "/etc/nvgpu-exporter/tls/ca.crt" "client_auth_type" "RequireAndVerifyClientCert") }}
{{- end }}
{{- $config = set $config "tls_server_config" $tls }}
{{- end }}
{{- with .Values.basicAuth.password }}
{{- /* A file given to --set-file usually ends in a line break. */}}
{{- $password := regexReplaceAll "[\r\n]+$" . "" }}
{{- if or (not $password) (gt (len $password) 72) }}
{{- fail "basicAuth.password must have 1 to 72 bytes, which is all that bcrypt takes" }}
{{- end }}
{{- $config = set $config "basic_auth_users" (dict $.Values.basicAuth.username (bcrypt $password)) }}
{{- $data = dict "username" $.Values.basicAuth.username "password" $password }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "nvgpu.metadata" (dict "root" .) | nindent 2 }}
# The pod mounts web.yml alone. The rest is for Prometheus.
data:
  {{- range $key, $text := set $data "web.yml" (toYaml $config) }}
  {{ $key }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
