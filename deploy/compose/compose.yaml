# Settings go into .env beside this file: GPU_MACHINES, ALERT_WEBHOOK_URL, GRAFANA_PASSWORD and PROMETHEUS_MAX_SIZE.
# See docs/deploy.md.
name: nvgpu

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Another program of the exporter's image.
x-helper: &helper
  <<: *confined
  build: ../..
  read_only: true
  healthcheck: { disable: true }
  environment:
    NVIDIA_VISIBLE_DEVICES: void # for an engine whose default runtime is NVIDIA's

services:
  nvgpu-exporter:
    <<: *confined
    build: ../..
    command:
      - --exit-after-driver-down=2m
      - --path.rootfs=/host
      # Only this machine can connect, but from inside the container its browser and Prometheus look like strangers.
      # Remove this line if you publish the port on another address.
      - --workloads.labels=user,command,container,namespace,pod,slurm_job
    environment:
      # How advice names the command. Resetting a GPU takes privileges that the exporter lacks.
      NVGPU_HEALTH_COMMAND: docker compose exec --privileged --user 0 nvgpu-exporter nvgpu-exporter
      NVGPU_KERNEL_LOG_PATH: /run/kernel-log/kmsg # a variable, so that `check` in the container reads it too
    read_only: true
    ports: ["127.0.0.1:9445:9445"]
    uts: host # the node is named after the host, not the container
    pid: host # to see who owns a GPU process
    volumes:
      - /etc/passwd:/host/etc/passwd:ro
      - history:/var/lib/nvgpu-exporter
      - kernel-log:/run/kernel-log:ro
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu, utility] }

  # Reading the kernel log takes a capability, so a container without a network copies it for the exporter.
  kernel-log:
    <<: *helper
    entrypoint: [nvgpu-copy-kernel-log]
    network_mode: none
    user: "0:65534"
    cap_add: [SYSLOG]
    devices: ["/dev/kmsg:/dev/kmsg:r"]
    volumes: ["kernel-log:/run/kernel-log"]

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d # 13 months, for last year's bill
      - --storage.tsdb.retention.size=${PROMETHEUS_MAX_SIZE:-50GB}
      - --web.external-url=http://localhost:9090
      - --web.user-assets=/etc/prometheus/docs # the alerts link to their runbooks under /user/
    ports: ["127.0.0.1:9090:9090"]
    environment:
      GPU_MACHINES: ${GPU_MACHINES:-} # unread: a new value makes Compose replace the container
    extra_hosts: ["host.docker.internal:host-gateway"]
    configs: [{ source: machines, target: /etc/prometheus/machines.yml }]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ../prometheus/records.yml:/etc/prometheus/records.yml:ro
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
      HAS_WEBHOOK: ${ALERT_WEBHOOK_URL:+yes} # unread, as GPU_MACHINES is
    configs: [{ source: alertmanager, target: /etc/alertmanager/nvgpu.yml }]
    volumes: ["alertmanager:/alertmanager"]

  # Adds the keys that Slack, Mattermost and Discord need to Alertmanager's JSON.
  chat-relay:
    <<: *helper
    scale: 0${ALERT_WEBHOOK_URL:+1} # none without a URL
    entrypoint: [nvgpu-chat-relay, ":9446"]
    environment:
      NVIDIA_VISIBLE_DEVICES: void
      ALERT_WEBHOOK_URL: ${ALERT_WEBHOOK_URL:-}

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.3.1
    # Without GRAFANA_PASSWORD, admin gets a random password that nobody knows. Viewing needs none.
    entrypoint:
      - sh
      - -c
      - GF_SECURITY_ADMIN_PASSWORD=$${GRAFANA_PASSWORD:-$$(head -c 24 /dev/urandom | base64)} exec /run.sh
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GRAFANA_PASSWORD: ${GRAFANA_PASSWORD:-}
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

# These are here and not in files, because Prometheus and Alertmanager read no variables and Compose does.
configs:
  machines:
    content: |
      - targets: [nvgpu-exporter, ${GPU_MACHINES:-}]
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
          webhook_configs: [${ALERT_WEBHOOK_URL:+url: "http://chat-relay:9446"}]

volumes:
  history:
  kernel-log: # in memory, so that it ends with the boot
    driver_opts: { type: tmpfs, device: tmpfs, o: "gid=65534,mode=770" }
  prometheus:
  alertmanager:
  grafana:
