"""nvgpu-exporter beside its peers, on one stub library, in one run. See docs/performance.md."""
