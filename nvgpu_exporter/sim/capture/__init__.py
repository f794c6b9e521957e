"""A saved `nvidia-smi -q -x`, `nvidia-smi -q` or nvidia-bug-report.log, as a machine for the simulator."""

from pathlib import Path

from ...runtime.errors import UserError
from ..machine import Machine
from . import report


def load_capture(path: Path) -> Machine:
    """Only the GPUs. Raises UserError."""
    capture = report.load_capture(path)
    if capture.problem:
        raise UserError(capture.problem)
    return capture.machine
