# No CUDA image is needed: the NVIDIA container toolkit mounts the host's libnvidia-ml.so.1.
# That library needs glibc, so an Alpine base will not do.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
ARG EXTRAS=all
RUN python3 -m venv /opt/nvgpu-exporter
COPY pyproject.toml README.md LICENSE deploy/container/constraints.txt /src/
COPY nvgpu_exporter /src/nvgpu_exporter
RUN /opt/nvgpu-exporter/bin/pip install --no-cache-dir --disable-pip-version-check \
        --constraint /src/constraints.txt "/src[${EXTRAS}]" \
    && /opt/nvgpu-exporter/bin/pip uninstall --yes pip setuptools
COPY deploy/container/nvgpu_ctl.py /opt/nvgpu-exporter/bin/nvgpu-ctl
COPY deploy/container/copy_kernel_log.py /opt/nvgpu-exporter/bin/nvgpu-copy-kernel-log
COPY deploy/container/chat_relay.py /opt/nvgpu-exporter/bin/nvgpu-chat-relay
RUN chmod 755 /opt/nvgpu-exporter/bin/nvgpu-*

FROM ${BASE}
LABEL org.opencontainers.image.title="nvgpu-exporter" \
      org.opencontainers.image.description="A Prometheus exporter for NVIDIA GPUs" \
      org.opencontainers.image.licenses="MIT"
COPY --from=build /opt/nvgpu-exporter /opt/nvgpu-exporter
# Never NVIDIA_MIG_MONITOR_DEVICES: with it, the toolkit refuses to start a container that lacks CAP_SYS_ADMIN.
ENV PATH=/opt/nvgpu-exporter/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=utility
# For the history. Root without capabilities can write there as the owner, and the usual user through the group.
RUN install --directory --group=65534 --mode=2770 /var/lib/nvgpu-exporter
VOLUME /var/lib/nvgpu-exporter
USER 65534:65534
EXPOSE 9445
HEALTHCHECK --interval=30s --timeout=10s --start-period=20s CMD ["nvgpu-ctl", "alive"]
ENTRYPOINT ["nvgpu-exporter"]
