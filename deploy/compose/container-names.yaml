# Shows containers by name, not by id: docker compose -f compose.yaml -f container-names.yaml up
# The exporter then runs as root, without capabilities, and can read every container's settings and logs.
services:
  nvgpu-exporter:
    user: "0:65534" # the group can read the history
    volumes: ["${DOCKER_DATA_ROOT:-/var/lib/docker}/containers:/host/var/lib/docker/containers:ro"]
