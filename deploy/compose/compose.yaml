name: nvgpu

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  nvgpu-exporter:
    <<: *confined
    build: ../..
    command: [--exit-after-driver-down=2m, --path.rootfs=/host, --no-kernel-log]
    read_only: true
    ports: ["127.0.0.1:9445:9445"]
    uts: host # the node is named after the host, not the container
    pid: host # to see who owns a GPU process
    volumes: ["/etc/passwd:/host/etc/passwd:ro", "history:/var/lib/nvgpu-exporter"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu, utility] }

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://localhost:9090
      - --web.user-assets=/etc/prometheus/docs # the alerts link to their runbooks under /user/
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ../../docs:/etc/prometheus/docs:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *confined
    image: docker.io/prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/nvgpu.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    environment:
      ALERT_WEBHOOK_URL: ${ALERT_WEBHOOK_URL:-} # unread: a new value makes Compose replace the container
    configs: [{ source: alertmanager, target: /etc/alertmanager/nvgpu.yml }]
    volumes: ["alertmanager:/alertmanager"]

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/nvgpu.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/nvgpu.yml:ro
      - ../../grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

configs:
  # It is here and not in a file, because Alertmanager reads no variables and Compose does.
  alertmanager:
    content: |
      route:
        receiver: webhook
        group_by: [alertname, instance]
        group_wait: 5s
        repeat_interval: 12h
        routes:
          # Most Xids are a bug in somebody's program. One that harms the GPU has another alert.
          - matchers: [alertname = GpuXid]
            receiver: nobody
      receivers:
        - name: nobody
        - name: webhook
          webhook_configs: [${ALERT_WEBHOOK_URL:+url: "${ALERT_WEBHOOK_URL}"}]

volumes:
  history:
  prometheus:
  alertmanager:
  grafana:
