{{- $access := include "nvgpu.access" . | fromYaml }}
{{- with $access.Error }}{{ fail . }}{{ end }}
{{- $operator := include "nvgpu.operator" . | fromYaml }}
{{- $repository := required "set image.repository to where you pushed the image (see docs/kubernetes.md)" .Values.image.repository }}
{{- $image := printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- $pod := pick .Values "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" | deepCopy }}
{{- $_ := set $pod "runtimeClassName" (.Values.runtimeClassName | default $operator.runtimeClass) }}
{{- $_ := set $pod "affinity" (include "nvgpu.affinity" (dict "root" . "label" $operator.label) | fromYaml) }}
{{- $_ := set $pod "serviceAccountName" (include "nvgpu.account" .) }}
{{- /* The Operator waits only for pods that have its label in nodeSelector. It does not look at affinity. */}}
{{- with $operator.label }}
{{- $_ := set $pod "nodeSelector" (merge (dict . "true") ($pod.nodeSelector | default dict)) }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "nvgpu.metadata" (dict "root" .) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "nvgpu.selector" . | nindent 6 }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels: {{- merge (include "nvgpu.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: nvgpu-exporter
        # A running exporter never drops a protection, so a change of these must replace it.
        nvgpu-exporter/basic-auth: {{ not (empty .Values.basicAuth.password) | quote }}
        nvgpu-exporter/client-certificates: {{ not (empty .Values.tls.clientSecretName) | quote }}
        {{- if $operator.nri }}
        nvidia.cdi.k8s.io/container.nvgpu-exporter: management.nvidia.com/gpu=all
        nvidia.cdi.k8s.io/container.host-access: management.nvidia.com/gpu=all
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: {{ (.Values.nodeCondition).enabled | default false }}
      enableServiceLinks: false
      hostPID: {{ $access.hostPID }}
      {{- range $key, $value := $pod }}
      {{- with $value }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: {{ not $access.root }}
        runAsUser: {{ ternary 0 65534 $access.root }}
        runAsGroup: 65534
        {{- with $access.groups }}
        supplementalGroups: {{ toJson . }}
        {{- end }}
        seccompProfile: { type: RuntimeDefault }
      {{- if or $access.historyOnHost $operator.waitSeconds }}
      initContainers:
        {{- if $access.historyOnHost }}
        # The kubelet makes the folder for root alone. This opens it to the exporter's group.
        - name: prepare-history
          command: [install, --directory, --group=65534, --mode=2770, /var/lib/nvgpu-exporter]
          volumeMounts:
            - { name: history, mountPath: /var/lib/nvgpu-exporter }
          {{- include "nvgpu.initContainer" (dict "root" . "image" $image "user" (dict "runAsUser" 0 "runAsNonRoot" false)) | nindent 10 }}
        {{- end }}
        {{- with $operator.waitSeconds }}
        # The Operator lets its clients back before the new driver is ready. A driver that never gets ready is to be
        # reported, so the wait has an end.
        - name: wait-for-driver
          command:
            - sh
            - -c
            - trap exit TERM; for _ in $(seq {{ int . }}); do [ -e /run/validations/toolkit-ready ] && break; sleep 1; done
          volumeMounts:
            - { name: validations, mountPath: /run/validations, readOnly: true }
          {{- include "nvgpu.initContainer" (dict "root" $ "image" $image "user" dict) | nindent 10 }}
        {{- end }}
      {{- end }}
      containers:
        - name: nvgpu-exporter
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- concat $access.args .Values.extraArgs | toYaml | nindent 12 }}
          env: {{- concat $access.env .Values.extraEnv | toYaml | nindent 12 }}
          ports:
            - name: metrics
              containerPort: {{ int .Values.port }}
              {{- if .Values.hostPort }}
              hostPort: {{ int .Values.port }}
              {{- end }}
          # /livez never touches the driver, and answers plain HTTP without a password even when TLS and auth are on.
          {{- range $probe, $failures := dict "livenessProbe" 6 "readinessProbe" 3 }}
          {{ $probe }}:
            httpGet: { path: /livez, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: {{ $failures }}
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            privileged: {{ $access.privileged }}
            allowPrivilegeEscalation: {{ $access.privileged }}
            {{- if not $access.privileged }}
            capabilities:
              drop: [ALL]
              {{- if $access.sysAdmin }}
              add: [SYS_ADMIN]
              {{- end }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- $mounts := .Values.extraVolumeMounts }}
      {{- $volumes := .Values.extraVolumes }}
      {{- if $operator.waitSeconds }}
      {{- $volumes = append $volumes (dict "name" "validations" "hostPath" (dict "path" "/run/nvidia/validations" "type" "DirectoryOrCreate")) }}
      {{- end }}
      {{- range $access.mounts }}
      {{- $mounts = append $mounts (dict "name" .volume.name "mountPath" .at "readOnly" (not .writable)) }}
      {{- $volumes = append $volumes .volume }}
      {{- end }}
          volumeMounts: {{- toYaml $mounts | nindent 12 }}
        {{- if $access.logDevice }}
        {{- $volumes = append $volumes (dict "name" "kmsg" "hostPath" (dict "path" .Values.kernelLog.path "type" "CharDevice")) }}
        # It does not listen. It copies the kernel log, and is where an operator runs `nvgpu-exporter reset`.
        - name: host-access
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [nvgpu-copy-kernel-log]
          env: {{- concat $access.env .Values.extraEnv | toYaml | nindent 12 }}
          resources:
            requests: { cpu: 5m, memory: 24Mi }
            limits: {{- toYaml (.Values.resources.limits | default dict) | nindent 14 }}
          securityContext: { privileged: true, runAsUser: 0, runAsNonRoot: false, readOnlyRootFilesystem: true }
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: kmsg, mountPath: /dev/kmsg, readOnly: true }
            - { name: kernel-log, mountPath: /run/kernel-log }
            - { name: history, mountPath: /var/lib/nvgpu-exporter }
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- end }}
      volumes: {{- toYaml $volumes | nindent 8 }}
