{{/*
How the pod works with NVIDIA's GPU Operator, as YAML. Empty without the Operator.

  label         the node label that the Operator pauses
  runtimeClass  the runtime class that brings the GPUs, or
  nri           true, if the Operator's NRI plugin brings them
  waitSeconds   how long a new pod waits for the driver

`lookup` finds nothing under `helm template`, and so under Argo CD. The guess then is a default install of v26.7.
*/}}
{{- define "nvgpu.operator" -}}
{{- /* `helm upgrade --reuse-values` leaves out the values that the earlier chart lacked. */}}
{{- $values := .Values.gpuOperator | default (dict "mode" "none") }}
{{- $hasPolicies := .Capabilities.APIVersions.Has "nvidia.com/v1/ClusterPolicy" }}
{{- $mode := ternary "none" $values.mode .Values.demo }}
{{- $access := $values.access }}
{{- $runtimeClass := "nvidia" }}

{{- if eq $mode "auto" }}
  {{- $mode = ternary "client" "none" (or $hasPolicies (.Capabilities.APIVersions.Has "nvidia.com/v1")) }}
  {{- if $hasPolicies }}
    {{- $seen := dict }}
    {{- range (lookup "v1" "Node" "" "").items }}
      {{- $seen = merge $seen (pick (.metadata.labels | default dict) "nvidia.com/gpu.deploy.client" "nvidia.com/gpu.deploy.dcgm-exporter") }}
    {{- end }}
    {{- if and $seen (not (hasKey $seen "nvidia.com/gpu.deploy.client")) }}
      {{- $mode = "dcgm-exporter" }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if ne $mode "none" }}
  {{- if and $hasPolicies (eq $access "auto") }}
    {{- range (lookup "nvidia.com/v1" "ClusterPolicy" "" "").items }}
      {{- $runtimeClass = dig "spec" "operator" "runtimeClass" "" . | default $runtimeClass }}
      {{- if dig "spec" "cdi" "nriPluginEnabled" false . }}
        {{- $access = "nri" }}
      {{- end }}
    {{- end }}
  {{- end }}
label: nvidia.com/gpu.deploy.{{ $mode }}
runtimeClass: {{ ternary $runtimeClass "" (has $access (list "auto" "runtimeClass")) | quote }}
nri: {{ eq $access "nri" }}
{{- /* Waiting takes a host path, which a pod without workloads may be forbidden. */}}
waitSeconds: {{ ternary (int $values.waitSeconds) 0 .Values.workloads.enabled }}
{{- end }}
{{- end }}

{{/*
The pod's affinity, as YAML. Takes `root`, and the Operator's `label`.

The Operator also sets its label for clients on nodes whose GPUs go to virtual machines. Those have no container
toolkit, so a pod could not start there. Only they have the label for its sandbox validator.
*/}}
{{- define "nvgpu.affinity" -}}
{{- $values := .root.Values }}
{{- $affinity := $values.affinity | default dict | deepCopy }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity }}
{{- $byGpuLabels := and $values.gpuNodeLabels (not (or $values.demo $affinity $values.nodeSelector .label)) }}
{{- if $byGpuLabels }}
  {{- range $values.gpuNodeLabels }}
    {{- $present := list (dict "key" . "operator" "Exists") (dict "key" . "operator" "NotIn" "values" (list "false")) }}
    {{- $terms = append $terms (dict "matchExpressions" $present) }}
  {{- end }}
{{- end }}
{{- if or $byGpuLabels .label }}
  {{- $terms = $terms | default (list dict) }}
  {{- $noMachines := dict "key" "nvidia.com/gpu.deploy.sandbox-validator" "operator" "DoesNotExist" }}
  {{- range $terms }}
    {{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $noMachines) }}
  {{- end }}
  {{- $affinity = mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}
