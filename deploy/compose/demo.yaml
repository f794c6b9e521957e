# A simulated node, with no GPU and no toolkit: docker compose -f compose.yaml -f demo.yaml up
# Under its own name, so that simulated readings never enter the real stack's history.
name: nvgpu-demo

services:
  nvgpu-exporter:
    # The fault is a flag: as a variable, it would also reach each command that you run in the container.
    command: [--demo, "--demo.fault=${NVGPU_DEMO_FAULT:-}"]
    environment:
      NVIDIA_VISIBLE_DEVICES: void # for an engine whose default runtime is NVIDIA's
      NVGPU_KERNEL_LOG_PATH: !reset null
    pid: !reset null
    volumes: !reset []
    deploy: !reset null
  kernel-log:
    profiles: [gpu]
