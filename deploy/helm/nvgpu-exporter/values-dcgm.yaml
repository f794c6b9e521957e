# Stand in for the GPU Operator's dcgm-exporter: its metric names, labels, port and job name. See docs/migrate.md.
compat: [dcgm]
# Its label for the node's name changed case in 2026. Keep the one that your queries use, if you know which.
extraEnv:
  - { name: NVGPU_COMPAT_DCGM_HOST_LABEL, value: "Hostname,hostname" }
port: 9400

serviceMonitor:
  relabelings:
    - { action: replace, targetLabel: job, replacement: nvidia-dcgm-exporter }
    - { action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name] }
    - { action: labeldrop, regex: namespace|pod|container }
