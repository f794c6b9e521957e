"""Measures one run, for `nvgpu-exporter measure` and `Monitor.measure`."""
