{{- if include "nvgpu.installs" (dict "root" . "part" "prometheusRule") }}
{{- $selected := include "nvgpu.selectedLabels" (dict "root" . "labels" .Values.prometheusRule.labels "selector" "ruleSelector") | fromYaml }}
{{- $values := merge .Values.prometheusRule (dict "disabled" dict "customRules" dict "additionalRuleLabels" dict "additionalRuleAnnotations" dict) }}
{{- $text := .Files.Get "alerts.yml" }}
{{- /* The file's links lead to the Compose stack. */}}
{{- range $local, $url := dict "http://localhost:9090/user/" $values.runbookUrl "http://localhost:3000/" $values.grafanaUrl }}
  {{- if $url }}
    {{- $text = replace $local (printf "%s/" (trimSuffix "/" $url)) $text }}
  {{- end }}
{{- end }}
{{- /* Only host-access may reset a GPU. The alert's instance is the node's name. */}}
{{- if (include "nvgpu.access" . | fromYaml).logDevice }}
  {{- $kubectl := printf "kubectl -n %s" .Release.Namespace }}
  {{- $pod := printf "%s get pods -o name -l app.kubernetes.io/instance=%s,app.kubernetes.io/name=%s --field-selector spec.nodeName={{ $labels.instance }}" $kubectl .Release.Name .Chart.Name }}
  {{- $text = replace "`nvgpu-exporter reset " (printf "`%s exec $(%s) -c host-access -- nvgpu-exporter reset " $kubectl $pod) $text }}
{{- end }}

{{- $groups := list }}
{{- $known := list }}
{{- range $group := (fromYaml $text).groups | required "the chart's alerts.yml must link to deploy/prometheus/alerts.yml" }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- if $rule.alert }}
      {{- $known = append $known $rule.alert }}
      {{- $custom := get $values.customRules $rule.alert | default dict }}
      {{- $labels := mergeOverwrite $rule.labels $values.additionalRuleLabels ($custom.labels | default dict) (pick $custom "severity") }}
      {{- $annotations := mergeOverwrite $rule.annotations $values.additionalRuleAnnotations }}
      {{- $rule = mergeOverwrite $rule (dict "labels" $labels "annotations" $annotations) (pick $custom "for") }}
    {{- end }}
    {{- if not (get $values.disabled ($rule.alert | default "")) }}
      {{- $rules = append $rules $rule }}
    {{- end }}
  {{- end }}
  {{- if $rules }}
    {{- $groups = append $groups (set $group "rules" $rules) }}
  {{- end }}
{{- end }}
{{- $records := (.Files.Get "records.yml" | fromYaml).groups | required "the chart's records.yml must link to deploy/prometheus/records.yml" }}
{{- range keys $values.disabled $values.customRules }}
  {{- if not (has . $known) }}
    {{- fail (printf "prometheusRule names the alert %s, which does not exist; there are: %s" . (join ", " $known)) }}
  {{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "nvgpu.metadata" (dict "root" . "labels" $selected) | nindent 2 }}
spec:
  groups: {{- concat $groups $records | toYaml | nindent 4 }}
{{- end }}
