"""Recordings of NVML calls: `record` makes one, and `--replay` plays it below pynvml."""
