{{- define "nvgpu.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "nvgpu.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nvgpu.labels" -}}
{{ include "nvgpu.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root context as `root`, and optionally `labels`, `suffix` and `namespace`. */}}
{{- define "nvgpu.metadata" -}}
name: {{ include "nvgpu.name" .root }}{{ .suffix }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
labels: {{- merge (include "nvgpu.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* For objects without a namespace, which releases of one name in two namespaces must not share. */}}
{{- define "nvgpu.clusterName" -}}
{{ include "nvgpu.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "nvgpu.clusterMetadata" -}}
name: {{ include "nvgpu.clusterName" . | quote }}
labels: {{- include "nvgpu.labels" . | nindent 2 }}
{{- end }}

{{/* The pod's service account. Empty for the namespace's default one. */}}
{{- define "nvgpu.account" -}}
{{ .Values.serviceAccountName | default (ternary (include "nvgpu.name" .) "" (not (empty (.Values.nodeCondition).enabled))) }}
{{- end }}
