"""A saved `nvidia-smi -q -x`, `nvidia-smi -q` or nvidia-bug-report.log, as a machine for the simulator."""
