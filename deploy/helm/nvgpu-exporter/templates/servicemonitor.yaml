{{- if .Values.serviceMonitor.enabled }}
{{- $name := include "nvgpu.name" . }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "nvgpu.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "nvgpu.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- omit .Values.serviceMonitor "enabled" "labels" | toYaml | nindent 6 }}
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ $.Values.tls.serverName | default (printf "%s.%s.svc" $name $.Release.Namespace) | quote }}
        ca: { secret: { name: {{ quote . }}, key: ca.crt } }
        {{- with $.Values.tls.clientSecretName }}
        cert: { secret: { name: {{ quote . }}, key: tls.crt } }
        keySecret: { name: {{ quote . }}, key: tls.key }
        {{- end }}
      {{- end }}
      {{- if .Values.basicAuth.password }}
      basicAuth:
        username: { name: {{ $name }}, key: username }
        password: { name: {{ $name }}, key: password }
      {{- end }}
{{- end }}
