{{- if include "nvgpu.installs" (dict "root" . "part" "serviceMonitor") }}
{{- $labels := include "nvgpu.selectedLabels" (dict "root" . "labels" .Values.serviceMonitor.labels "selector" "serviceMonitorSelector") | fromYaml }}
{{- $name := include "nvgpu.name" . }}
{{- $endpoint := omit .Values.serviceMonitor "enabled" "labels" | deepCopy }}
{{- /* A pod that waits for the Operator's driver is no target yet, so that a planned pause pages nobody. */}}
{{- if (include "nvgpu.operator" . | fromYaml).label }}
{{- $pending := dict "action" "drop" "sourceLabels" (list "__meta_kubernetes_pod_phase") "regex" "Pending" }}
{{- $_ := set $endpoint "relabelings" (prepend ($endpoint.relabelings | default list) $pending) }}
{{- end }}
{{- /* Queries for dcgm-exporter say `pod` or `exported_pod`, as it happened to be scraped. Its series get both. */}}
{{- if contains "dcgm" (list .Values.compat .Values.extraArgs .Values.extraEnv | toJson) }}
{{- $copies := list }}
{{- range list "namespace" "pod" "container" }}
{{- $exported := printf "exported_%s" . }}
{{- $copies = append $copies (dict "action" "replace" "sourceLabels" (list "__name__" $exported .) "regex" "DCGM_[^;]+;;(.+)" "targetLabel" $exported) }}
{{- end }}
{{- $_ := set $endpoint "metricRelabelings" (concat $copies ($endpoint.metricRelabelings | default list)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "nvgpu.metadata" (dict "root" . "labels" $labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "nvgpu.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- toYaml $endpoint | nindent 6 }}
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
