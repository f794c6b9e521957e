{{/* Not empty if a part is to be installed. Takes `root`, and the name of the part's values as `part`. */}}
{{- define "nvgpu.installs" -}}
{{- $enabled := (get .root.Values .part).enabled }}
{{- if eq (toString $enabled) "auto" }}
  {{- $apis := .root.Capabilities.APIVersions }}
  {{- $enabled = or ($apis.Has "monitoring.coreos.com/v1") ($apis.Has "monitoring.coreos.com/v1/ServiceMonitor") }}
{{- end }}
{{- if $enabled }}true{{ end }}
{{- end }}

{{/*
The labels that make Prometheus take an object of ours, as YAML. Takes `root`, the `labels` that the user gave, and the
name of the `selector` in a Prometheus's spec.

`lookup` finds nothing under `helm template`. The guess then is a default install of kube-prometheus-stack.
*/}}
{{- define "nvgpu.selectedLabels" -}}
{{- $labels := .labels | default dict | deepCopy }}
{{- if not $labels }}
  {{- $servers := list }}
  {{- if .root.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus" }}
    {{- $servers = (lookup "monitoring.coreos.com/v1" "Prometheus" "" "").items }}
  {{- end }}
  {{- range $servers }}
    {{- $selector := get .spec $.selector | default dict }}
    {{- $labels = merge $labels ($selector.matchLabels | default dict) }}
    {{- range $selector.matchExpressions }}
      {{- if has .operator (list "In" "Exists") }}
        {{- $labels = merge $labels (dict .key (first (.values | default (list "true")))) }}
      {{- end }}
    {{- end }}
  {{- else }}
    {{- $labels = dict "release" "kube-prometheus-stack" }}
  {{- end }}
{{- end }}
{{- toYaml $labels }}
{{- end }}
