"""Keeps NVML in a child process, because a call can block for ever or crash, and no thread can be cancelled."""
