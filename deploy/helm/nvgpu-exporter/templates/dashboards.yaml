{{- if include "nvgpu.installs" (dict "root" . "part" "dashboards") }}
{{- $values := .Values.dashboards }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
{{- $suffix := printf "-%s" (base $path | trimSuffix ".json") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nvgpu.metadata" (dict "root" $ "labels" $values.labels "namespace" $values.namespace "suffix" $suffix) | nindent 2 }}
  annotations: {{- toYaml $values.annotations | nindent 4 }}
data:
  # The sidecar writes every ConfigMap's files into one folder, so the name must be ours alone.
  nvgpu-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- else }}
{{- fail "the chart's dashboards/ must have links to the project's grafana/*.json" }}
{{- end }}
{{- end }}
