apiVersion: v1
kind: Service
metadata: {{- include "nvgpu.metadata" (dict "root" .) | nindent 2 }}
spec:
  # Each pod speaks for its own node, so there is nothing to balance, and one that is not ready must show as down.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "nvgpu.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: {{ int .Values.port }}, targetPort: metrics }
