# The OpenTelemetry Collector (contrib), beside the exporter. Set the endpoint below, and NODE_NAME in the environment.
# See docs/deploy.md.
receivers:
  prometheus:
    config:
      scrape_configs:
        - job_name: nvgpu-exporter
          scrape_interval: 15s
          static_configs:
            - targets: ["localhost:9445"]
              # Otherwise every node would be the instance localhost:9445.
              labels:
                instance: "${env:NODE_NAME}"

exporters:
  prometheus_remote_write:
    endpoint: http://prometheus.example:9090/api/v1/write
    # The alerts and dashboards need the names and labels as the exporter gives them.
    translation_strategy: UnderscoreEscapingWithoutSuffixes
    disable_scope_info: true
    target_info:
      enabled: false

service:
  pipelines:
    metrics:
      receivers: [prometheus]
      exporters: [prometheus_remote_write]
  telemetry:
    metrics:
      level: none
