"""nvgpu-exporter beside its peers, on one stub library, in one run. See benchmarks/README.md."""
