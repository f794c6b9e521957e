apiVersion: v2
name: nvgpu-exporter
description: A Prometheus exporter for NVIDIA GPUs, with its alerts and dashboards
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [gpu, nvidia, prometheus]
