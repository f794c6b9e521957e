# Scrapes GPU_MACHINES alone, on a machine that has no GPU or already runs the exporter as a service:
# docker compose -f compose.yaml -f no-gpu.yaml up
services:
  nvgpu-exporter:
    profiles: [gpu]
  kernel-log:
    profiles: [gpu]
  prometheus:
    environment:
      OWN_EXPORTER: "no" # unread, as GPU_MACHINES is

configs:
  machines:
    content: |
      - targets: [${GPU_MACHINES:?set GPU_MACHINES in .env, such as ws1,ws2}]
