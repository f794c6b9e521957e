"""Loads the file of `--replay`: its GPUs for the simulator, and the faults in its kernel log."""

import logging
import time
from pathlib import Path

from ..health.xids import UNKNOWN_XID, XID_CLASSES, XIDS
from ..host.kernel_reports import KernelReports, LogClock
from ..model import Health
from ..model.raw import KernelNote, KernelReport, LoggedFault
from ..runtime.errors import UserError
from ..sim.capture.report import load_capture
from ..sim.machine import Machine

log = logging.getLogger(__name__)


def load_replay(path: Path) -> tuple[Machine, list[KernelReport]]:
    """Raises UserError if the file has neither a GPU nor a failure that explains why it has none."""
    capture, now_seconds, found = load_capture(path), time.time(), KernelReports()
    found.add(capture.kernel_log, LogClock(0.0, 0.0, now_seconds, now_seconds))
    reports = found.take()
    if capture.problem and not _ends_failed(reports):
        raise UserError(capture.problem)
    if capture.problem:
        log.warning("%s; the verdict comes from its kernel log alone", capture.problem)
    return capture.machine, reports


def _ends_failed(reports: list[KernelReport]) -> bool:
    for report in reversed(reports):
        if isinstance(report, KernelNote):
            if report.kind == "driver_loaded":
                break
        elif isinstance(report, LoggedFault):
            if report.reason != "nvswitch_error":
                return True
        elif XID_CLASSES[XIDS.get(report.code, UNKNOWN_XID).class_name].health is Health.FAILED and not report.harmless:
            return True
    return False
