"""A Prometheus exporter for NVIDIA GPUs that never hangs and never lies."""

__version__ = "0.1.0"
