{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "nvgpu.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups: {{- (.Files.Get "alerts.yml" | fromYaml).groups | required "the chart's alerts.yml must link to deploy/prometheus/alerts.yml" | toYaml | nindent 4 }}
{{- end }}
