"""Builds the examiner and its kernel log reader from the settings."""

from ..health import Examiner, Limits
from ..health.kernel_log import KernelLog
from ..settings.health import HealthSettings


def build_examiner(settings: HealthSettings) -> Examiner:
    limits = Limits(settings.health_stuck_timeout, settings.health_fabric_timeout, settings.health_pcie_width or 0)
    return Examiner(limits, settings.xid_classes)


def start_kernel_log(settings: HealthSettings, examiner: Examiner) -> KernelLog | None:
    return KernelLog(settings.kernel_log_path, examiner.record_xid) if settings.kernel_log else None
