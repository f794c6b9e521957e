"""A saved `nvidia-smi -q -x` or `nvidia-smi -q`, as a machine for the simulator."""

from .report import load_capture

__all__ = ["load_capture"]
