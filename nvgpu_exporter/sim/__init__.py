"""A simulated NVIDIA driver below pynvml, for `--demo`, `--replay` and the tests."""
