{{- $access := include "nvgpu.access" . | fromYaml }}
{{- with $access.Error }}{{ fail . }}{{ end }}
{{- $repository := required "set image.repository to where you pushed the image (see docs/deploy.md)" .Values.image.repository -}}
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
        # A running exporter never drops a protection, so a change of these must replace it.
        nvgpu-exporter/basic-auth: {{ not (empty .Values.basicAuth.password) | quote }}
        nvgpu-exporter/client-certificates: {{ not (empty .Values.tls.clientSecretName) | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostPID: {{ $access.hostPID }}
      {{- range $key := list "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "runtimeClassName" "serviceAccountName" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if and .Values.gpuNodeLabels (not (or .Values.demo .Values.affinity .Values.nodeSelector)) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range .Values.gpuNodeLabels }}
              - matchExpressions:
                  - { key: {{ quote . }}, operator: Exists }
                  - { key: {{ quote . }}, operator: NotIn, values: ["false"] }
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
      containers:
        - name: nvgpu-exporter
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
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
      {{- range $access.mounts }}
      {{- $mounts = append $mounts (dict "name" .volume.name "mountPath" .at "readOnly" true) }}
      {{- $volumes = append $volumes .volume }}
      {{- end }}
          volumeMounts: {{- toYaml $mounts | nindent 12 }}
      volumes: {{- toYaml $volumes | nindent 8 }}
