{{/* What the switches add up to, as YAML: who the exporter runs as, its flags and variables, and what it mounts. */}}
{{- define "nvgpu.access" -}}
{{- $real := not .Values.demo }}
{{- $workloads := and $real .Values.workloads.enabled }}
{{- $allocations := and $workloads .Values.allocations.enabled }}
{{- $mig := and $real .Values.mig.enabled }}
{{- $kernelLog := and $real .Values.kernelLog.enabled }}
{{- $logDevice := and $kernelLog (hasPrefix "/dev/" .Values.kernelLog.path) }}
{{- $logFile := and $kernelLog (not $logDevice) }}
{{- $privileged := and $real .Values.privileged.enabled }}
{{- $historyOnHost := and $real (.Values.history).enabled | default false }}
{{- $web := or .Values.tls.secretName .Values.basicAuth.password }}

hostPID: {{ $workloads }}
privileged: {{ $privileged }}
allocations: {{ $allocations }}
historyOnHost: {{ $historyOnHost }}
kernelLog: {{ $kernelLog }}
logDevice: {{ $logDevice }}
{{- /* Kubernetes gives no ambient capabilities, so only root can use an added one. */}}
root: {{ or $allocations $mig $privileged }}
sysAdmin: {{ or $mig (and $real .Values.hardenedToolkit.enabled) }}
groups: [{{ if $logFile }}{{ int .Values.kernelLog.group }}{{ end }}]

args:
  - --web.listen-address=:{{ int .Values.port }}
  {{- if $web }}
  - --web.config.file=/etc/nvgpu-exporter/web/web.yml
  {{- end }}
  {{- with .Values.exitAfterDriverDown }}
  - --exit-after-driver-down={{ . }}
  {{- end }}
  {{- if .Values.demo }}
  - --demo
  {{- else if $workloads }}
  - --path.rootfs=/host
  {{- else }}
  - --collector.disable=workloads
  {{- end }}
  {{- if $allocations }}
  - --kubelet.socket=/run/pod-resources/kubelet.sock
  {{- end }}
  {{- if not $kernelLog }}
  - --no-kernel-log
  {{- end }}
  {{- with .Values.compat }}
  - --compat={{ join "," . }}
  {{- end }}
  {{- if (.Values.nodeCondition).enabled }}
  - --kubernetes.node-condition
  {{- end }}

env:
  - name: NODE_NAME
    valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
  - name: POD_NAME
    valueFrom: { fieldRef: { fieldPath: metadata.name } }
  - name: NVGPU_HEALTH_COMMAND
    value: kubectl -n {{ .Release.Namespace }} exec $(POD_NAME){{ if $logDevice }} -c host-access{{ end }} -- nvgpu-exporter
  {{- if $kernelLog }}
  {{- /* A variable, so that `check` in the pod reads the same log. */}}
  - name: NVGPU_KERNEL_LOG_PATH
    value: /run/kernel-log/{{ ternary "kmsg" (base .Values.kernelLog.path) $logDevice }}
  {{- end }}
  {{- if .Values.demo }}
  - { name: NVIDIA_VISIBLE_DEVICES, value: void }
  {{- end }}
  {{- if $mig }}
  - { name: NVIDIA_MIG_MONITOR_DEVICES, value: all }
  {{- end }}

{{- /* Folders wherever a file in them is replaced: the socket, a rotated log, a renewed certificate. */}}
mounts:
  - at: /var/lib/nvgpu-exporter
    writable: true
    {{- if $historyOnHost }}
    volume: { name: history, hostPath: { path: {{ quote .Values.history.path }}, type: DirectoryOrCreate } }
    {{- else }}
    volume: { name: history, emptyDir: {} }
    {{- end }}
  {{- if $workloads }}
  {{- range $index, $path := .Values.workloads.hostPaths }}
  - at: {{ printf "/host%s" $path | quote }}
    volume: { name: host-{{ $index }}, hostPath: { path: {{ quote $path }} } }
  {{- end }}
  {{- end }}
  {{- if $allocations }}
  {{- /* Where the kubelet has another folder, the pod still starts, and reports that source as down. */}}
  - at: /run/pod-resources
    volume:
      name: pod-resources
      hostPath: { path: {{ printf "%s/pod-resources" .Values.allocations.kubeletDir | quote }}, type: DirectoryOrCreate }
  {{- end }}
  {{- if $logDevice }}
  - at: /run/kernel-log
    volume: { name: kernel-log, emptyDir: { medium: Memory } }
  {{- else if $logFile }}
  - at: /run/kernel-log
    volume: { name: kernel-log, hostPath: { path: {{ dir .Values.kernelLog.path | quote }}, type: Directory } }
  {{- end }}
  {{- if $web }}
  - at: /etc/nvgpu-exporter/web
    volume:
      name: web
      secret: { secretName: {{ include "nvgpu.name" . }}, items: [{ key: web.yml, path: web.yml }] }
  {{- end }}
  {{- with .Values.tls.secretName }}
  - at: /etc/nvgpu-exporter/tls
    volume: { name: tls, secret: { secretName: {{ quote . }} } }
  {{- end }}
{{- end }}

{{/* What the init containers share. Takes `root`, `image`, and `user` with any keys of a securityContext. */}}
{{- define "nvgpu.initContainer" -}}
image: {{ quote .image }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
env:
  - { name: NVIDIA_VISIBLE_DEVICES, value: void }
resources: {{- toYaml .root.Values.resources | nindent 2 }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
  {{- with .user }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
