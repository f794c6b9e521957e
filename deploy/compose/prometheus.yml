global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: nvgpu-exporter
    static_configs:
      - targets: ["nvgpu-exporter:9445"]
