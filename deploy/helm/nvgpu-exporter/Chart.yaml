apiVersion: v2
name: nvgpu-exporter
description: A Prometheus exporter for NVIDIA GPUs, with its alerts and dashboards
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [gpu, nvidia, prometheus]
