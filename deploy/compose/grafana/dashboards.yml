apiVersion: 1
providers:
  - name: nvgpu-exporter
    folder: GPUs
    type: file
    options:
      path: /etc/grafana/dashboards
