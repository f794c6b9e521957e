"""Builds the examiner and its kernel log reader from the settings."""

from ..health import Examiner
from ..health.kernel_log import KernelLog
from ..settings.health import HealthSettings


def build_examiner(settings: HealthSettings) -> Examiner:
    return Examiner(*settings.health_config)


def start_kernel_log(settings: HealthSettings, examiner: Examiner) -> KernelLog | None:
    return KernelLog(settings.kernel_log_path, examiner.record_xid) if settings.kernel_log else None
