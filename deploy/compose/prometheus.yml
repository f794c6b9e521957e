global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml, records.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: nvgpu-exporter
    file_sd_configs:
      - files: [machines.yml] # compose.yaml writes it, from GPU_MACHINES
    relabel_configs:
      # The port may be left out.
      - { source_labels: [__address__], regex: '([^:]+|\[.+\])', replacement: "$1:9445", target_label: __address__ }
