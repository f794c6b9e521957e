# Prometheus in agent mode, beside the exporter. Set the URL below, and NODE_NAME in the environment. See docs/deploy.md.
global:
  scrape_interval: 15s
  external_labels:
    pushing_node: ${NODE_NAME}

scrape_configs:
  - job_name: nvgpu-exporter
    static_configs:
      - targets: ["localhost:9445"]

remote_write:
  - url: http://prometheus.example:9090/api/v1/write
    # Otherwise every node would be the instance localhost:9445. Only an external label can take a variable.
    write_relabel_configs:
      - { source_labels: [pushing_node], regex: (.+), target_label: instance }
      - { action: labeldrop, regex: pushing_node }
